//! Telling identifiers and dates from measurements and categories.

/// How strongly a column's name says that it numbers rows.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Hint {
    None,
    /// Such as `index`: an identifier if no value repeats.
    Counter,
    /// Such as `patient_id`: an identifier even if values repeat.
    Identifier,
}

/// Lower-case words, cut at punctuation and where `camelCase` rises.
fn words(name: &str) -> Vec<String> {
    let (mut spaced, mut previous) = (String::new(), ' ');
    for c in name.chars() {
        spaced.extend((previous.is_lowercase() && c.is_uppercase()).then_some(' '));
        spaced.extend(c.to_lowercase());
        previous = c;
    }
    spaced.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).map(String::from).collect()
}

pub(super) fn hint(name: &str) -> Hint {
    let words = words(name);
    let words: Vec<&str> = words.iter().map(String::as_str).collect();
    let is_id = |word: &str| matches!(word, "id" | "uid" | "uuid" | "guid" | "identifier");
    let is_number = |word: &str| matches!(word, "number" | "no" | "nr" | "num" | "code" | "key");
    let is_thing = |word: &str| {
        let things = "account case client customer employee invoice order patient record row sample serial subject user";
        things.split(' ').any(|thing| thing == word)
    };
    match words[..] {
        [.., last] if is_id(last) || last.strip_suffix("id").is_some_and(is_thing) => Hint::Identifier,
        [first, _] if is_id(first) => Hint::Identifier,
        [first, .., last] if is_thing(first) && is_number(last) => Hint::Identifier,
        [] | ["unnamed", _] | ["index" | "idx" | "row" | "rownames" | "no" | "nr" | "key"] => Hint::Counter,
        _ if is_index_name(name) => Hint::Counter,
        _ => Hint::None,
    }
}

/// Whether pandas or Dask gives this name to an index that has none.
pub(super) fn is_index_name(name: &str) -> bool {
    name.starts_with("__index_level_") || name == "__null_dask_index__" || name.starts_with("Unnamed: 0")
}

/// Whether a cell says that its row holds totals.
pub(super) fn names_totals(text: &str) -> bool {
    let totals = "total totals totale totaal totalt sum summe somme suma gesamt gesamtergebnis insgesamt razem итого всего 合計 合计 总计 합계";
    words(text).iter().any(|word| totals.split(' ').any(|total| total == word))
}

/// Whether a column's name, such as `id`, `order_no` or `index`, suggests that it names rows.
pub fn suggests_identifier(name: &str) -> bool {
    hint(name) != Hint::None
}

/// Whether a word reads as a date or a time of day, such as `2024-01-31`, `31.1.24`, `Jan 5, 2024` or `13:05`.
pub(super) fn is_date(word: &str) -> bool {
    const MONTHS: &str =
        "january february march april may june july august september october november december";
    let numbers: Vec<&str> =
        word.split(|c: char| !c.is_ascii_digit()).filter(|run| !run.is_empty()).collect();
    let within = |run: &str, most: u32| run.len() <= 2 && run.parse().is_ok_and(|n: u32| n <= most);
    let is_year = |run: &str| run.len() == 4 && run.parse().is_ok_and(|n: u32| (1000..2300).contains(&n));
    let is_month =
        |run: &str| run.len() >= 3 && MONTHS.split(' ').any(|month| month.starts_with(&run.to_lowercase()));
    let named_month = word.split(|c: char| !c.is_alphabetic()).any(is_month);
    // What follows the first number; `None` unless the word starts with one.
    let mark = numbers.first().and_then(|first| word.strip_prefix(first)?.chars().next());
    match (mark, &numbers[..]) {
        (_, [_, _, ..]) if named_month => true,
        (_, [only]) if named_month => is_year(only) || within(only, 99),
        (Some(':'), [hour, minute, ..]) => within(hour, 24) && minute.len() == 2 && within(minute, 59),
        (Some('-' | '/'), [year, month]) => is_year(year) && within(month, 12),
        (Some('-' | '/' | '.' | '年'), [a, b, c, ..]) => {
            is_year(a) && within(b, 12) && within(c, 31)
                || within(a, 31) && within(b, 31) && (is_year(c) || c.len() == 2)
        }
        _ => false,
    }
}
