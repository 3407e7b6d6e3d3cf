//! The few fields of `SentencePiece`'s `ModelProto` message that say how it encodes.

// The numbers of its fields, and of those of the messages in them.
const PIECE: u64 = 1;
const PIECE_TEXT: u64 = 1;
const PIECE_SCORE: u64 = 2;
const PIECE_TYPE: u64 = 3;
const TRAINER: u64 = 2;
const MODEL_TYPE: u64 = 3;
const NORMALIZER: u64 = 3;
const CHARACTER_MAP: u64 = 2;
const ADD_DUMMY_PREFIX: u64 = 3;

pub(super) struct ModelProto<'a> {
    pub pieces: Vec<(&'a str, PieceKind)>,
    pub scores: Vec<f32>,
    pub is_bpe: bool,
    /// Empty if it leaves a text as it is.
    pub charsmap: &'a [u8],
    pub adds_space: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum PieceKind {
    /// Ordinary text, or a byte.
    Merged,
    Control,
    UserDefined,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Field<'a> {
    Number(u64),
    Bytes(&'a [u8]),
}

impl<'a> ModelProto<'a> {
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let (mut pieces, mut trainer, mut normalizer) = (Vec::new(), None, None);
        let mut scores = Vec::new();
        for field in fields(bytes)? {
            match field {
                (PIECE, Field::Bytes(message)) => {
                    let fields = fields(message)?;
                    pieces.push(piece(&fields)?);
                    let score = bytes_of(&fields, PIECE_SCORE).try_into();
                    scores.push(score.map_or(0.0, f32::from_le_bytes));
                }
                (TRAINER, Field::Bytes(message)) => trainer = Some(fields(message)?),
                (NORMALIZER, Field::Bytes(message)) => normalizer = Some(fields(message)?),
                _ => {}
            }
        }
        // Both follow the pieces, so a file that is cut between two pieces lacks them.
        let (trainer, normalizer) = (trainer?, normalizer?);
        Some(Self {
            pieces,
            scores,
            is_bpe: trainer.contains(&(MODEL_TYPE, Field::Number(2))),
            charsmap: bytes_of(&normalizer, CHARACTER_MAP),
            adds_space: !normalizer.contains(&(ADD_DUMMY_PREFIX, Field::Number(0))),
        })
    }
}

/// Empty if the field is absent.
fn bytes_of<'a>(fields: &[(u64, Field<'a>)], wanted: u64) -> &'a [u8] {
    let found = fields.iter().find_map(|field| match *field {
        (number, Field::Bytes(bytes)) if number == wanted => Some(bytes),
        _ => None,
    });
    found.unwrap_or_default()
}

fn piece<'a>(fields: &[(u64, Field<'a>)]) -> Option<(&'a str, PieceKind)> {
    let (mut text, mut kind) = (None, PieceKind::Merged);
    for field in fields {
        match *field {
            (PIECE_TEXT, Field::Bytes(bytes)) => text = str::from_utf8(bytes).ok(),
            (PIECE_TYPE, Field::Number(2 | 3)) => kind = PieceKind::Control,
            (PIECE_TYPE, Field::Number(4)) => kind = PieceKind::UserDefined,
            _ => {}
        }
    }
    Some((text?, kind))
}

/// A message's fields, with their numbers.
fn fields(mut bytes: &[u8]) -> Option<Vec<(u64, Field<'_>)>> {
    let mut fields = Vec::new();
    while !bytes.is_empty() {
        let key = varint(&mut bytes)?;
        let field = match key & 7 {
            0 => Field::Number(varint(&mut bytes)?),
            1 => Field::Bytes(bytes.split_off(..8)?),
            2 => {
                let length = usize::try_from(varint(&mut bytes)?).ok()?;
                Field::Bytes(bytes.split_off(..length)?)
            }
            5 => Field::Bytes(bytes.split_off(..4)?),
            _ => return None,
        };
        fields.push((key >> 3, field));
    }
    Some(fields)
}

fn varint(bytes: &mut &[u8]) -> Option<u64> {
    let last = bytes.iter().take(10).position(|byte| byte & 0x80 == 0)?;
    let digits = bytes.split_off(..=last)?.iter().rev();
    Some(digits.fold(0, |number, byte| number << 7 | u64::from(byte & 0x7F)))
}
