//! Jinja is not rendered here. What a template says apart from its markup can still be read.

use super::{DataError, OWN_DIR};

/// Stands for an expression, so that the text is YAML and whatever depends on one shows.
pub const UNRENDERED: &str = "unrendered-jinja";
pub const REFUSAL: DataError = DataError::NeedsCloudInit("Jinja rendered");
const BLOCKS: [&str; 8] = ["if", "for", "macro", "raw", "block", "filter", "call", "with"];

/// A template's text outside its blocks; `None` if this is no template.
pub fn without_markup(text: &str) -> Result<Option<String>, DataError> {
    let (first, mut rest) = text.trim_start().split_once('\n').unwrap_or_default();
    if !first.replace(' ', "").eq_ignore_ascii_case("##template:jinja") {
        return Ok(None);
    }
    let has_own_files = text.contains(OWN_DIR);
    // The header's line still counts in line numbers.
    let (mut plain, mut depth) = ("\n".to_owned(), 0usize);
    while let Some((start, close)) = next_tag(rest) {
        let (inside, after) = rest[start + 2..].split_once(close).ok_or(REFUSAL)?;
        if depth == 0 {
            plain.push_str(&rest[..start]);
            plain.push_str(if close == "}}" { UNRENDERED } else { "" });
        }
        if close == "%}" {
            // A block may decide whether one of our files is written, or what it holds.
            if has_own_files {
                return Err(REFUSAL);
            }
            let word = inside.split(|c: char| !c.is_ascii_alphabetic()).find(|it| !it.is_empty());
            depth += usize::from(word.is_some_and(|word| BLOCKS.contains(&word)));
            depth = depth.saturating_sub(word.is_some_and(|word| word.starts_with("end")).into());
        }
        rest = after;
    }
    Ok(Some(plain + rest))
}

/// Where the next tag starts, and what ends it.
fn next_tag(text: &str) -> Option<(usize, &'static str)> {
    text.as_bytes().windows(2).enumerate().find_map(|(start, pair)| match pair {
        b"{{" => Some((start, "}}")),
        b"{%" => Some((start, "%}")),
        b"{#" => Some((start, "#}")),
        _ => None,
    })
}
