//! Kubernetes' quantities, such as `500m` and `2Gi`.

pub fn amount(text: &str) -> Option<f64> {
    let number = text.trim_end_matches(char::is_alphabetic);
    let power = |letters: &str, letter: &str| letters.find(letter).map(|at| at as i32 + 1);
    let scale = match &text[number.len()..] {
        "" => 1.0,
        "m" => 0.001,
        suffix => match suffix.strip_suffix('i') {
            Some(letter) => 1024_f64.powi(power("KMGTPE", letter)?),
            None => 1000_f64.powi(power("kMGTPE", suffix)?),
        },
    };
    Some(number.parse::<f64>().ok()? * scale)
}

/// Rounded up.
pub fn mebibytes(bytes: u64) -> String {
    format!("{}Mi", bytes.div_ceil(1 << 20))
}
