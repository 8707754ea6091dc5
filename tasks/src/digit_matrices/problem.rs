//! A problem and its written form.

pub const CHOICES: usize = 8;

pub type Cell = Vec<u8>;

#[derive(Debug, Clone)]
pub struct Problem {
    /// The first eight cells, row by row.
    pub visible: Vec<Cell>,
    pub answer: Cell,
    /// The answer and seven distractors, shuffled.
    pub choices: Vec<Cell>,
}

impl Problem {
    /// Ends with the bracket that opens the hidden cell.
    pub fn prompt(&self) -> String {
        let mut prompt = String::new();
        for (index, cell) in self.visible.iter().enumerate() {
            let separator = if index % 3 == 2 { '\n' } else { ' ' };
            prompt += &format!("[{}]{separator}", spell(cell));
        }
        prompt + "["
    }
}

pub fn spell(cell: &[u8]) -> String {
    Vec::from_iter(cell.iter().map(u8::to_string)).join(" ")
}

/// Reads a reply as the paper does: every digit is one item, and spaces do not matter.
pub fn parse(reply: &str) -> Option<Cell> {
    let marks = reply.bytes().filter(|&byte| byte != b' ');
    marks.map(|byte| byte.is_ascii_digit().then(|| byte - b'0')).collect()
}
