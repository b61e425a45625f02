//! Cuts a stream of bytes into lines of bounded length.

/// With its header, a line fits the 8 KiB that rsyslog takes by default.
pub const MAX_LINE_BYTES: usize = 7680;

/// Emits each non-empty line that `bytes` completes, and leaves the start of the next in `held`.
/// A line that is too long is emitted in parts.
pub fn split(held: &mut Vec<u8>, bytes: &[u8], mut emit: impl FnMut(&[u8])) {
    for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
        let text = piece.strip_suffix(b"\n");
        for part in text.unwrap_or(piece).chunks(MAX_LINE_BYTES) {
            held.extend_from_slice(part);
            while held.len() > MAX_LINE_BYTES {
                let cut = character_start(held, MAX_LINE_BYTES);
                emit(&held[..cut]);
                held.drain(..cut);
            }
        }
        if text.is_some() {
            let line = held.strip_suffix(b"\r").unwrap_or(held);
            if !line.is_empty() {
                emit(line);
            }
            held.clear();
        }
    }
}

/// Where the UTF-8 character that covers `at` begins; `at` itself if the bytes are not text.
fn character_start(bytes: &[u8], at: usize) -> usize {
    (at - 3..=at)
        .rfind(|&index| bytes[index] & 0xC0 != 0x80)
        .unwrap_or(at)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lines_of(bytes: &[u8], piece_size: usize) -> Vec<String> {
        let (mut held, mut lines) = (Vec::new(), Vec::new());
        for piece in bytes.chunks(piece_size) {
            split(&mut held, piece, |line| {
                lines.push(String::from_utf8(line.to_vec()).unwrap());
            });
            assert!(held.len() <= MAX_LINE_BYTES);
        }
        lines
    }

    #[test]
    fn lines_do_not_depend_on_how_output_was_read() {
        for piece_size in 1..20 {
            let lines = lines_of(b"one\r\n\ntwo\nunfinished", piece_size);
            assert_eq!(lines, ["one", "two"]);
        }
    }

    #[test]
    fn a_long_line_is_cut_between_characters_and_loses_nothing() {
        let text = format!("x{}", "€".repeat(3 * MAX_LINE_BYTES));
        for piece_size in [7, 4096, usize::MAX] {
            let lines = lines_of(format!("{text}\n").as_bytes(), piece_size);
            assert!(lines.iter().all(|line| line.len() <= MAX_LINE_BYTES));
            assert_eq!(lines.concat(), text);
        }
    }
}
