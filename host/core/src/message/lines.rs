/// Payloads as JSON Lines, with the offset at which each ends.
#[derive(Clone, Debug, Default)]
pub struct Lines {
    pub(super) text: String,
    pub(super) ends: Vec<usize>,
}

impl Lines {
    /// A batch (one guest call, one outbox record) is full at this many messages or bytes.
    pub const BATCH: usize = 1000;
    pub const BATCH_BYTES: usize = 1 << 20;

    /// Takes text in which every line ends in a line feed.
    pub fn new(text: String) -> Self {
        Self { ends: memchr::memchr_iter(b'\n', text.as_bytes()).map(|at| at + 1).collect(), text }
    }

    /// Adds one JSON value that holds no line feed.
    pub fn push(&mut self, payload: &str) {
        self.text.extend([payload, "\n"]);
        self.ends.push(self.text.len());
    }

    pub fn append(&mut self, other: &Self) {
        self.ends.extend(other.ends.iter().map(|end| self.text.len() + end));
        self.text.push_str(&other.text);
    }

    pub fn len(&self) -> usize {
        self.ends.len()
    }

    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    pub fn is_full(&self) -> bool {
        Self::would_fill(1, self.len(), self.text.len())
    }

    /// Whether `count` messages, or their `bytes`, fill this number of batches.
    pub fn would_fill(batches: usize, count: usize, bytes: usize) -> bool {
        count >= batches * Self::BATCH || bytes >= batches * Self::BATCH_BYTES
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// The lines in this range, with their line feeds.
    pub fn slice(&self, lines: std::ops::Range<usize>) -> &str {
        let start_of = |line: usize| line.checked_sub(1).map_or(0, |before| self.ends[before]);
        &self.text[start_of(lines.start)..start_of(lines.end)]
    }

    pub fn get(&self, line: usize) -> &str {
        let whole = self.slice(line..line + 1);
        &whole[..whole.len() - 1]
    }

    pub fn iter(&self) -> impl Iterator<Item = &str> {
        (0..self.len()).map(|line| self.get(line))
    }
}
