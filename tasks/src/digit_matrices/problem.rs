//! A problem and its written form.

pub const CHOICES: usize = 8;

/// The cell that the paper hides.
pub const LAST: usize = 8;

/// The marks for 0 to 9.
pub type Alphabet = &'static [u8; 10];

const DIGITS: Alphabet = b"0123456789";
pub const SYMBOLS: Alphabet = b"%$&*#@!~^+";

pub type Cell = Vec<u8>;

#[derive(Debug, Clone)]
pub struct Problem {
    /// The nine cells, row by row.
    pub grid: Vec<Cell>,
    pub hidden: usize,
    /// The answer and seven distractors, shuffled.
    pub choices: Vec<Cell>,
    pub alphabet: Alphabet,
}

impl Problem {
    pub fn new(grid: Vec<Cell>, choices: Vec<Cell>) -> Self {
        Self { grid, hidden: LAST, choices, alphabet: DIGITS }
    }

    pub fn answer(&self) -> &Cell {
        &self.grid[self.hidden]
    }

    /// Returns the prompt, which ends with the bracket that opens the answer.
    pub fn prompt(&self) -> String {
        let mut prompt = String::new();
        for (index, cell) in self.grid.iter().enumerate() {
            let separator = if index % 3 == 2 { '\n' } else { ' ' };
            match index == self.hidden {
                true if index == LAST => return prompt + "[",
                true => prompt += &format!("[?]{separator}"),
                false => prompt += &format!("[{}]{separator}", self.spell(cell)),
            }
        }
        prompt + "[?] = ["
    }

    pub fn spell(&self, cell: &[u8]) -> String {
        let marks = cell.iter().map(|&digit| char::from(self.alphabet[usize::from(digit)]));
        Vec::from_iter(marks.map(String::from)).join(" ")
    }

    /// Reads a reply as the paper does: every digit is one item, and spaces do not matter. A model
    /// that answers in a chat may open the bracket again.
    pub fn parse(&self, reply: &str) -> Option<Cell> {
        let reply = reply.trim_start().strip_prefix('[').unwrap_or(reply);
        let digit =
            |mark| self.alphabet.iter().position(|&own| own == mark).map(|digit| digit as u8);
        reply.bytes().filter(|&byte| byte != b' ').map(digit).collect()
    }
}
