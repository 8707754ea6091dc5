//! Every index array of a batch goes into one buffer of 32-bit words, so a batch needs one upload.

/// The buffer, while it is being filled on the host.
#[derive(Default)]
pub struct Upload(pub Vec<u32>);

/// The place of one array in that buffer.
#[derive(Clone, Copy, Default)]
pub struct Section {
    pub start: usize,
    pub length: usize,
}

impl Upload {
    pub fn add(&mut self, words: impl IntoIterator<Item = u32>) -> Section {
        let start = self.0.len();
        self.0.extend(words);
        Section { start, length: self.0.len() - start }
    }
}

impl Section {
    pub fn is_empty(self) -> bool {
        self.length == 0
    }
}
