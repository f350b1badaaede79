use bytes::Bytes;
use eclusa_sdk::{Problem, problem};
use jaq_json::{Map, Num, Val};
use jiter::{Jiter, JiterError, JiterErrorType, JsonErrorType, Peek};

/// Twice what MongoDB stores, and far from the end of the stack.
const MAX_DEPTH: usize = 200;

/// Most objects have no more fields than this, so their maps never grow.
const FIELDS: usize = 7;

pub(crate) fn read(text: &str) -> Result<Val, Problem> {
    let source = Bytes::copy_from_slice(text.as_bytes());
    let mut reader = Reader { json: Jiter::new(&source), source: &source };
    reader.whole().map_err(|error| match error.error_type {
        JiterErrorType::JsonError(JsonErrorType::RecursionLimitExceeded) => {
            problem!("limit_exceeded-nesting", levels = MAX_DEPTH)
        }
        cause => {
            let (column, cause) = (error.index + 1, cause.to_string());
            problem!("payload_invalid-syntax", line = 1, column = column, cause = cause)
        }
    })
}

struct Reader<'a> {
    json: Jiter<'a>,
    source: &'a Bytes,
}

impl Reader<'_> {
    fn whole(&mut self) -> Result<Val, JiterError> {
        let value = self.value(0)?;
        self.json.finish().map(|()| value)
    }

    fn value(&mut self, depth: usize) -> Result<Val, JiterError> {
        match self.json.peek()? {
            Peek::Null => self.json.known_null().map(|()| Val::Null),
            first @ (Peek::True | Peek::False) => self.json.known_bool(first).map(Val::Bool),
            Peek::String => Ok(string(self.source, self.json.known_str()?)),
            Peek::Array | Peek::Object if depth == MAX_DEPTH => {
                let error_type = JiterErrorType::JsonError(JsonErrorType::RecursionLimitExceeded);
                Err(JiterError { error_type, index: self.json.current_index() })
            }
            Peek::Array => self.array(depth + 1),
            Peek::Object => self.object(depth + 1),
            _ => Ok(Val::Num(number(&String::from_utf8_lossy(self.json.next_number_bytes()?)))),
        }
    }

    fn array(&mut self, depth: usize) -> Result<Val, JiterError> {
        let mut items = Vec::new();
        let mut next = self.json.known_array()?;
        while next.is_some() {
            items.push(self.value(depth)?);
            next = self.json.array_step()?;
        }
        Ok(Val::Arr(items.into()))
    }

    fn object(&mut self, depth: usize) -> Result<Val, JiterError> {
        let mut fields = Map::with_capacity_and_hasher(FIELDS, Default::default());
        let mut next = self.json.known_object()?.map(|key| string(self.source, key));
        while let Some(key) = next {
            fields.insert(key, self.value(depth)?);
            next = self.json.next_key()?.map(|key| string(self.source, key));
        }
        Ok(Val::obj(fields))
    }
}

/// Text that had no escape is still a part of `source`, and shares its memory.
fn string(source: &Bytes, text: &str) -> Val {
    Val::utf8_str(if source.as_ptr_range().contains(&text.as_ptr()) {
        source.slice_ref(text.as_bytes())
    } else {
        Bytes::copy_from_slice(text.as_bytes())
    })
}

/// What is not an integer keeps its text until the program computes with it.
fn number(text: &str) -> Num {
    match text.parse::<i64>() {
        _ if text == "-0" || text.contains(['.', 'e', 'E']) => Num::Dec(text.to_owned().into()),
        Ok(integer) => Num::from_integral(integer),
        Err(_) => Num::from_str_radix(text, 10).expect("a JSON number with only digits"),
    }
}
