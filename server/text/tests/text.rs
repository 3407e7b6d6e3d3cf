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

#[test]
fn only_half_a_surrogate_pair_is_replaced() {
    for (json, expected) in [
        (r#""ok \ud83d""#, r#""ok \ufffd""#),
        (r#""\uDE00é\uD83D\n""#, r#""\ufffdé\ufffd\n""#),
        (r#""\ud83d\ud83d\ude00\ude00""#, r#""\ufffd\ud83d\ude00\ufffd""#),
        (r#""\ude00\ud83d\u0041""#, r#""\ufffd\ufffd\u0041""#),
        (r#""\\ud83d\\\ude00""#, r#""\\ud83d\\\ufffd""#),
        (r#""\ud7ff\ue000\udbff\udfff""#, r#""\ud7ff\ue000\udbff\udfff""#),
        (r"\ud8é\é\ud83", r"\ud8é\é\ud83"),
    ] {
        assert_eq!(penstock_text::replace_lone_surrogates(json), expected);
        assert_eq!(penstock_text::has_lone_surrogates(json), json != expected, "{json}");
    }
}

#[test]
fn utf8_that_was_cut_is_told_from_another_encoding() {
    let decode = |bytes| penstock_text::decode_cut(bytes).ok();
    assert_eq!(decode(b"ok \xf0\x9f\x98.").unwrap(), "ok \u{fffd}.");
    assert_eq!(decode(b"\xb1\xe4\xba\xac\xe9\x83\xbd\xe3").unwrap(), "\u{fffd}京都\u{fffd}");
    // Latin-1, and GBK.
    assert_eq!([decode(b"caf\xe9"), decode(b"\xc4\xe3\xba\xc3\xca\xc0\xbd\xe7")], [None, None]);
}
