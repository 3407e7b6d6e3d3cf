//! GPT-2's alphabet, which spells every byte as a visible character. Visible Latin-1 bytes stand
//! for themselves, and the other 68 take the characters from U+0100 on, in order.

/// The bytes of a token. A character from outside the alphabet stands for itself.
pub(super) fn decode(spelling: &str) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(spelling.len());
    for letter in spelling.chars() {
        match u32::from(letter) {
            code @ (0x21..=0x7E | 0xA1..=0xAC | 0xAE..=0xFF) => bytes.push(code as u8),
            code @ 0x100..=0x120 => bytes.push((code - 0x100) as u8),
            code @ 0x121..=0x142 => bytes.push((code - 0x121 + 0x7F) as u8),
            0x143 => bytes.push(0xAD),
            _ => bytes.extend(letter.encode_utf8(&mut [0; 4]).bytes()),
        }
    }
    bytes
}

/// Spells the bytes of `text`.
pub(super) fn encode(text: impl AsRef<[u8]>) -> String {
    let text = text.as_ref();
    let letter = |byte: u8| {
        let code = match u32::from(byte) {
            code @ ..=0x20 => code + 0x100,
            code @ 0x7F..=0xA0 => code - 0x7F + 0x121,
            0xAD => 0x143,
            code => code,
        };
        char::from_u32(code).expect("it is below the surrogates")
    };
    let mut spelling = String::with_capacity(2 * text.len());
    spelling.extend(text.iter().copied().map(letter));
    spelling
}
