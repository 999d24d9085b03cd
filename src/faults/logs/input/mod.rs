//! Recognises a saved log's form from its first bytes, and streams its lines to a diagnosis.

mod export;
mod text;

use std::io::{self, BufRead, BufReader, Cursor, ErrorKind, Read};

use encoding_rs::{Encoding, UTF_16BE, UTF_16LE};
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::bufread::GzDecoder;

use super::Diagnosis;

const HEAD: u64 = 4096;
const BUFFER: usize = 64 * 1024;
/// The most that is held of one line or field at a time.
const LONGEST_LINE: usize = 1024 * 1024;

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("the log cannot be read: {0}")]
    Io(#[from] io::Error),
    #[error("the input is {format}, not a text log; {advice}")]
    Packed { format: &'static str, advice: &'static str },
    #[error("the input is binary, not a text log")]
    Binary,
}

/// Formats that hold logs but are not read: offset, magic bytes, name and advice.
const PACKED: [(usize, &[u8], &str, &str); 10] = [
    (0, b"\x28\xb5\x2f\xfd", "compressed with zstd", "pipe it through zstdcat"),
    (0, b"\xfd7zXZ\0", "compressed with xz", "pipe it through xzcat"),
    (4, b"1AY&SY", "compressed with bzip2", "pipe it through bzcat"),
    (0, b"\x04\x22\x4d\x18", "compressed with lz4", "pipe it through lz4cat"),
    (0, b"\x1f\x8b", "compressed with gzip twice", "pipe it through zcat"),
    (0, b"PK\x03\x04", "a zip archive", "unpack it and name a log inside"),
    (257, b"ustar", "a tar archive", "unpack it and name a log inside"),
    (0, b"LPKSHHRH", "a journal file", "pipe in the output of journalctl --file"),
    (0, b"\xff\xfe\0\0", "UTF-32", "pipe it through iconv -f UTF-32 -t UTF-8"),
    (0, b"\0\0\xfe\xff", "UTF-32", "pipe it through iconv -f UTF-32 -t UTF-8"),
];

pub fn read(mut reader: impl Read, diagnosis: &mut Diagnosis) -> Result<(), ReadError> {
    let head = take_head(&mut reader)?;
    if !head.starts_with(b"\x1f\x8b") {
        return read_unpacked(head, &mut reader, diagnosis);
    }
    let mut unpacked = Gunzip {
        member: Some(GzDecoder::new(BufReader::new(Cursor::new(head).chain(reader)))),
        gave_data: false,
    };
    let head = take_head(&mut unpacked)?;
    read_unpacked(head, &mut unpacked, diagnosis)
}

fn take_head(reader: &mut dyn Read) -> io::Result<Vec<u8>> {
    let mut head = Vec::new();
    reader.take(HEAD).read_to_end(&mut head)?;
    Ok(head)
}

fn read_unpacked(head: Vec<u8>, rest: &mut dyn Read, diagnosis: &mut Diagnosis) -> Result<(), ReadError> {
    let is_here = |offset: usize, magic| head.get(offset..).is_some_and(|bytes| bytes.starts_with(magic));
    if let Some((_, _, format, advice)) =
        PACKED.into_iter().find(|&(offset, magic, ..)| is_here(offset, magic))
    {
        return Err(ReadError::Packed { format, advice });
    }
    let Some(encoding) = utf16_encoding(&head) else { return read_utf8(head, rest, diagnosis) };
    let mut decoded =
        DecodeReaderBytesBuilder::new().encoding(Some(encoding)).build(Cursor::new(head).chain(rest));
    let head = take_head(&mut decoded)?;
    read_utf8(head, &mut decoded, diagnosis)
}

/// PowerShell writes UTF-16 when output is redirected. Without its mark, it shows by its first two characters.
pub fn utf16_encoding(head: &[u8]) -> Option<&'static Encoding> {
    match head {
        [0xff, 0xfe, ..] | [0x09..=0x7e, 0, 1..=0xff, 0, ..] => Some(UTF_16LE),
        [0xfe, 0xff, ..] | [0, 0x09..=0x7e, 0, 1..=0xff, ..] => Some(UTF_16BE),
        _ => None,
    }
}

fn read_utf8(head: Vec<u8>, rest: &mut dyn Read, diagnosis: &mut Diagnosis) -> Result<(), ReadError> {
    let is_export = export::begins(&head);
    if !is_export && is_binary(&head) {
        return Err(ReadError::Binary);
    }
    let mut reader = BufReader::with_capacity(BUFFER, Cursor::new(head).chain(rest));
    if is_export {
        export::read(&mut reader, diagnosis)?
    } else {
        text::read(&mut reader, diagnosis)?
    }
    Ok(())
}

fn is_binary(head: &[u8]) -> bool {
    // A crash or a log rotation leaves runs of NULs in honest logs, so a run counts once.
    let is_odd =
        |pair: &&[u8]| pair != &[0, 0] && matches!(pair[0], 0..=6 | 0x0e..=0x1a | 0x1c | 0x1d | 0x1f);
    head.windows(2).filter(is_odd).count() * 25 > head.len()
}

/// Replaces `line` with the bytes before the next of the two `ends`, or with as many as are
/// held at a time. Returns false at the end of the input.
fn next_line(reader: &mut dyn BufRead, ends: [u8; 2], line: &mut Vec<u8>) -> io::Result<bool> {
    line.clear();
    while line.len() < LONGEST_LINE {
        let buffer = match reader.fill_buf() {
            Err(error) if error.kind() == ErrorKind::Interrupted => continue,
            other => other?,
        };
        if buffer.is_empty() {
            return Ok(!line.is_empty());
        }
        let end = memchr::memchr2(ends[0], ends[1], buffer);
        let length = end.unwrap_or(buffer.len());
        line.extend_from_slice(&buffer[..length]);
        reader.consume(length + usize::from(end.is_some()));
        if end.is_some() {
            break;
        }
    }
    Ok(true)
}

fn lossy(bytes: &[u8]) -> std::borrow::Cow<'_, str> {
    // The strict check is several times faster than the lossy one, and nearly always passes.
    std::str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Into::into)
}

/// Reads gzip as zcat does: member after member, and past the NULs with which tapes and crashes pad a file.
/// It ends quietly where the file was cut short, if any of it could be read.
struct Gunzip<R> {
    member: Option<GzDecoder<R>>,
    gave_data: bool,
}

impl<R: BufRead> Read for Gunzip<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let Some(member) = &mut self.member {
            match member.read(buffer) {
                Err(error) if error.kind() == ErrorKind::UnexpectedEof && self.gave_data => break,
                Ok(0) if !buffer.is_empty() => {}
                result => return result.inspect(|&length| self.gave_data |= length > 0),
            }
            let rest = member.get_mut();
            while let padding @ 1.. = rest.fill_buf()?.iter().take_while(|&&byte| byte == 0).count() {
                rest.consume(padding);
            }
            let goes_on = !rest.fill_buf()?.is_empty();
            self.member = self.member.take().filter(|_| goes_on).map(|it| GzDecoder::new(it.into_inner()));
        }
        Ok(0)
    }
}
