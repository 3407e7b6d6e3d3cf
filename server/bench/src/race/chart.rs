//! Penstock's speed beside llama.cpp's, as an SVG picture.

use std::fmt::Write;

/// Two bars, drawn to a scale on which llama.cpp's is always as long.
pub struct Pair {
    pub label: String,
    pub ours: f64,
    pub theirs: f64,
    pub ratio: f64,
}

const WIDTH: usize = 760;
const LABEL_WIDTH: f64 = 240.0;
const BAR_ROOM: f64 = 410.0;
const TOP: usize = 66;
const ROW: usize = 42;
const OURS: &str = "#0b6bcb";
const THEIRS: &str = "#9aa4af";

pub fn draw(caption: &str, pairs: &[Pair]) -> String {
    let height = TOP + ROW * pairs.len() + 6;
    let unit = BAR_ROOM / pairs.iter().map(|pair| pair.ratio).fold(1.0, f64::max);
    let mut svg = format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" width="{WIDTH}" font-family="sans-serif" font-size="13" fill="#1f2328">
<rect width="{WIDTH}" height="{height}" rx="6" fill="#fff"/>
<text x="16" y="26" font-size="15" font-weight="bold">Tokens a second: <tspan fill="{OURS}">Penstock</tspan> and <tspan fill="#6e7781">llama.cpp</tspan></text>
<text x="16" y="46" fill="#57606a">{}</text>
"##,
        escape(caption)
    );
    for (Pair { label, ours, theirs, ratio }, y) in pairs.iter().zip((TOP..).step_by(ROW)) {
        let mut line = |text: String| writeln!(svg, "{text}").expect("a string takes any text");
        let (x, middle) = (LABEL_WIDTH - 10.0, y + 20);
        line(format!(r#"<text x="{x}" y="{middle}" text-anchor="end">{}</text>"#, escape(label)));
        let bars = [
            (y, ratio * unit, OURS, format!("{ours:.0} ({ratio:.1}×)")),
            (y + 17, unit, THEIRS, format!("{theirs:.0}")),
        ];
        for (y, width, fill, text) in bars {
            line(format!(
                r#"<rect x="{LABEL_WIDTH}" y="{y}" width="{width:.0}" height="15" fill="{fill}"/>"#
            ));
            line(format!(
                r#"<text x="{:.0}" y="{}">{text}</text>"#,
                LABEL_WIDTH + width + 6.0,
                y + 12
            ));
        }
    }
    svg + "</svg>\n"
}

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bars_follow_the_ratio_and_a_label_stays_text() {
        let svg = draw("a", &[Pair { label: "<b>&".into(), ours: 20.0, theirs: 10.0, ratio: 2.0 }]);
        assert!(svg.contains(r#"width="410""#) && svg.contains(r#"width="205""#), "{svg}");
        assert!(svg.contains("&lt;b>&amp;"), "{svg}");
    }
}
