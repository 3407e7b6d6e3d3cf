//! What is known of a grammar's size before it is compiled.

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Size {
    /// At least the longest chain of rules and references, along which the library recurses.
    pub depth: usize,
    /// About how many symbols the library will make of it.
    pub symbols: usize,
    /// In bytes of memory.
    pub largest_schema: usize,
}
