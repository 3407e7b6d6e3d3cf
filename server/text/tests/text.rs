fn read(bytes: impl AsRef<[u8]>) -> Result<String, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    penstock_text::read(&file).map_err(|error| error.to_string())
}

fn utf16(text: &str, unit: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(unit).collect()
}

#[test]
fn a_file_reads_the_same_however_an_editor_saved_it() {
    let saved = "\u{feff}caf\u{e9}\r\n\u{1f600}\r\n";
    for bytes in [saved.into(), utf16(saved, u16::to_le_bytes), utf16(saved, u16::to_be_bytes)] {
        assert_eq!(read(bytes).unwrap(), "caf\u{e9}\n\u{1f600}\n");
    }
}

#[test]
fn an_encoding_that_would_have_to_be_guessed_is_refused_with_the_way_out() {
    let (latin1, cut) = (b"caf\xe9".to_vec(), b"\xff\xfea\0b".to_vec());
    for bytes in [latin1, cut, utf16("no mark", u16::to_le_bytes)] {
        assert_eq!(read(bytes).unwrap_err(), "it is not UTF-8 text; save it as UTF-8");
    }
}
