/// Payloads as JSON Lines, with the offset at which each ends.
#[derive(Clone, Debug, Default)]
pub(crate) struct Lines {
    text: String,
    ends: Vec<usize>,
}

impl Lines {
    /// A batch is full at this many messages or bytes. It is a guest call, and a record of the outbox.
    pub(crate) const BATCH: usize = 1000;
    pub(crate) const BATCH_BYTES: usize = 1 << 20;

    /// Takes text in which every line ends in a line feed.
    pub(crate) fn new(text: String) -> Self {
        Self { ends: memchr::memchr_iter(b'\n', text.as_bytes()).map(|at| at + 1).collect(), text }
    }

    /// Adds one JSON value that holds no line feed.
    pub(crate) fn push(&mut self, payload: &str) {
        self.text.extend([payload, "\n"]);
        self.ends.push(self.text.len());
    }

    pub(crate) fn append(&mut self, other: &Self) {
        self.ends.extend(other.ends.iter().map(|end| self.text.len() + end));
        self.text.push_str(&other.text);
    }

    pub(crate) fn len(&self) -> usize {
        self.ends.len()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    pub(crate) fn is_full(&self) -> bool {
        Self::would_fill(1, self.len(), self.text.len())
    }

    /// Whether so many messages, or their bytes, fill so many batches.
    pub(crate) fn would_fill(batches: usize, count: usize, bytes: usize) -> bool {
        count >= batches * Self::BATCH || bytes >= batches * Self::BATCH_BYTES
    }

    pub(crate) fn as_str(&self) -> &str {
        &self.text
    }

    /// These lines, with their line feeds.
    pub(crate) fn slice(&self, lines: std::ops::Range<usize>) -> &str {
        let start_of = |line: usize| line.checked_sub(1).map_or(0, |before| self.ends[before]);
        &self.text[start_of(lines.start)..start_of(lines.end)]
    }

    pub(crate) fn get(&self, line: usize) -> &str {
        let whole = self.slice(line..line + 1);
        &whole[..whole.len() - 1]
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &str> {
        (0..self.len()).map(|line| self.get(line))
    }
}
