/// In pixels, unless its user says otherwise.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Size {
    pub width: usize,
    pub height: usize,
}

impl Size {
    pub const fn new(width: usize, height: usize) -> Self {
        Self { width, height }
    }

    pub fn area(self) -> usize {
        self.width.saturating_mul(self.height)
    }

    /// What [`Pixels`] of this size take.
    pub fn bytes(self) -> usize {
        self.area().saturating_mul(3)
    }
}

/// Red, green and blue, row by row from the top.
#[derive(Clone, PartialEq, Eq)]
pub struct Pixels {
    size: Size,
    rgb: Vec<u8>,
}

impl Pixels {
    pub fn new(size: Size, rgb: Vec<u8>) -> Self {
        assert!(size.area() > 0 && rgb.len() == size.bytes(), "three bytes for each pixel");
        Self { size, rgb }
    }

    pub fn size(&self) -> Size {
        self.size
    }

    pub fn rgb(&self) -> &[u8] {
        &self.rgb
    }

    pub fn row(&self, y: usize) -> &[[u8; 3]] {
        &self.rgb.as_chunks().0[y * self.size.width..][..self.size.width]
    }
}

/// What users send stays out of logs.
impl std::fmt::Debug for Pixels {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.size.fmt(f)
    }
}
