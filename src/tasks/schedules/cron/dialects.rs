//! Explains an expression that other tools read differently, and spells what its author may have meant.
//!
//! Five fields mean the same nearly everywhere. Six come from these, which disagree:
//!
//! | | Extra field | Sunday is | If both day fields are restricted |
//! | --- | --- | --- | --- |
//! | Here, as in Debian's five | the second, first | 0 or 7 | either may match |
//! | Spring | the second, first | 0 or 7, and `*/2` starts on Monday | both must match |
//! | The `cron` crate | the second, first | 1 | both must match |
//! | Quartz | the second, first | 1 | one must be `?` |
//! | AWS | the year, last | 1 | one must be `?` |

const WEEKDAYS: [&str; 8] = ["SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT", "SUN"];

/// Why a valid expression is refused all the same.
pub(super) fn ambiguity(expression: &str) -> Option<String> {
    let fields = Vec::from_iter(expression.split(' '));
    let [second, minute, hour, day, month, weekday] = fields[..] else {
        return None;
    };
    let (front, days) = expression.rsplit_once([' ', '+'])?;
    let front = &expression[..=front.len()];
    let names = by_name(days, 0)?;
    if names != days {
        let other = by_name(days, 1)
            .filter(|other| *other != names)
            .map(|other| {
                format!(", or \"{front}{other}\" if it is 1, as in Quartz and the cron crate")
            });
        return Some(format!(
            "has six fields and numbers its weekdays, which tools count differently. Name them: write \
             \"{front}{names}\" if Sunday is 0{}",
            other.unwrap_or_default()
        ));
    }
    if day == "*" || days == "*" || weekday.starts_with('+') {
        return None;
    }
    let either = match second.parse() == Ok(0) && !day.starts_with('*') {
        true => format!("the five fields \"{minute} {hour} {day} {month} {weekday}\""),
        false => "a schedule for each field".to_owned(),
    };
    Some(format!(
        "has six fields and restricts both day fields, which tools combine differently. Write \
         \"{front}+{days}\" if both must match, as in Spring and the cron crate, or {either} if either may"
    ))
}

/// Why `?` is refused. With `*` in its place, the other fields could silently change their meaning.
pub(super) fn question_mark(fields: &[&str]) -> String {
    let mut why =
        "uses `?`, and `*` in its place may not mean the same: Quartz starts with the second, AWS \
        starts with the minute and ends with the year, and both count Sunday as 1"
            .to_owned();
    let translation = match *fields {
        [_, _, _, "?", _, _] | [_, _, _, _, _, "?"] => translate("Quartz", fields, 1),
        [_, _, _, _, _, _, "*"] => translate("Quartz", &fields[..6], 1),
        [_, _, _, _, _, "*"] => translate("AWS", &fields[..5], 1),
        [_, _, _, _, _] => translate("Kubernetes", fields, 0),
        _ => None,
    };
    why.extend(translation);
    why
}

fn translate(tool: &str, fields: &[&str], sunday: usize) -> Option<String> {
    let (weekday, front) = fields.split_last()?;
    // Those tools write `*/5` as `0/5` in a second, a minute or an hour.
    let front = format!(" {}", front.join(" ")).replace(" 0/", " */");
    let ours = format!("{} {}", &front[1..], by_name(weekday, sunday)?).replace('?', "*");
    (super::parse(&ours).is_ok() && ambiguity(&ours).is_none())
        .then(|| format!(". If it is from {tool}, write \"{ours}\""))
}

/// A weekday field with names for its numbers. `None` if one is out of range.
fn by_name(field: &str, sunday: usize) -> Option<String> {
    let name = |day: &str| match day.parse::<usize>() {
        Ok(number) => Some((*WEEKDAYS.get(number.checked_sub(sunday)?)?).to_owned()),
        Err(_) => Some(day.to_owned()),
    };
    let item = |item: &str| {
        let (days, step) = item.split_at(item.find('/').unwrap_or(item.len()));
        let days = match (days, days.split_once('-')) {
            ("*", _) if !step.is_empty() => "SUN-SAT".to_owned(),
            ("0-7", _) if sunday == 0 => "SUN-SAT".to_owned(),
            (_, Some((first, last))) => format!("{}-{}", name(first)?, name(last)?),
            (day, None) => name(day)?,
        };
        Some(days + step)
    };
    Some(
        field
            .split(',')
            .map(item)
            .collect::<Option<Vec<_>>>()?
            .join(","),
    )
}
