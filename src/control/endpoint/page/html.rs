//! Markup that cannot be made from a text without escaping it.

use std::fmt;

#[derive(Default)]
pub struct Html(String);

/// Like `format!`, but escapes every argument that is not `Html`. Attributes must be in quotes.
macro_rules! html {
    // `concat!` turns off `{name}` captures, which would get past the escaping.
    ($template:literal $(, $argument:expr)* $(,)?) => {
        $crate::control::endpoint::page::html::Html::trusted(format!(
            concat!($template) $(, $crate::control::endpoint::page::html::Markup::markup(&$argument))*
        ))
    };
}
pub(super) use html;

impl Html {
    /// For `html!` alone.
    pub fn trusted(markup: String) -> Html {
        Html(markup)
    }

    pub fn when(self, is_shown: bool) -> Html {
        if is_shown { self } else { Html::default() }
    }

    pub fn into_string(self) -> String {
        self.0
    }
}

impl FromIterator<Html> for Html {
    fn from_iter<T: IntoIterator<Item = Html>>(parts: T) -> Html {
        Html(parts.into_iter().map(|part| part.0).collect())
    }
}

pub trait Markup {
    fn markup(&self) -> String;
}

impl Markup for Html {
    fn markup(&self) -> String {
        self.0.clone()
    }
}

impl<T: fmt::Display> Markup for T {
    fn markup(&self) -> String {
        let mut escaped = String::new();
        for c in self.to_string().chars() {
            match c {
                '&' => escaped += "&amp;",
                '<' => escaped += "&lt;",
                '>' => escaped += "&gt;",
                '"' => escaped += "&quot;",
                '\'' => escaped += "&#39;",
                // A change of direction could make a command look like another.
                '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => escaped.push('\u{fffd}'),
                _ if c.is_control() => escaped.push(' '),
                _ => escaped.push(c),
            }
        }
        escaped
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_text_is_escaped_once_however_deep_it_is_nested() {
        let inner = html!("<i title='{0}'>{0}</i>", "<'&\">\u{202e}\0");
        let escaped = "&lt;&#39;&amp;&quot;&gt;\u{fffd} ";
        assert_eq!(
            html!("<p>{}</p>", inner).into_string(),
            format!("<p><i title='{escaped}'>{escaped}</i></p>")
        );
    }
}
