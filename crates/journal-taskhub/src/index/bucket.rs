//! A bucket's journal: one line for each change of a record, of which the last counts.

use std::collections::HashMap;

use journal_core::{Journal, Result};

use crate::{Id, env::Env, instance::Record, json};

pub(crate) const FORMAT: &str = "taskhub-index-2";

pub(crate) type Records = HashMap<Id, Record>;

pub(crate) async fn read(env: &Env, partition: u32, key: u64) -> Result<(Journal, Records)> {
    let id = env.names.bucket(partition, key)?;
    let (journal, found) = env.read(&id, &[FORMAT]).await?;
    let (content, mut records) = (found.map(|(_, content)| content), Records::new());
    let content = content.unwrap_or_default();
    for line in content.split_inclusive(|byte| *byte == b'\n') {
        let change = json::decode("a line of the index", line);
        apply(&mut records, change.map_err(|it| it.with_journal(&id))?);
    }
    Ok((journal, records))
}

pub(crate) fn apply(records: &mut Records, (id, record): (Id, Option<Record>)) {
    match record {
        Some(record) => records.insert(id, record),
        None => records.remove(&id),
    };
}

pub(crate) fn lines<'a>(
    records: impl IntoIterator<Item = (&'a Id, Option<&'a Record>)>,
) -> Result<String> {
    let mut lines = String::new();
    for record in records {
        lines += &json::encode(&record)?;
        lines.push('\n');
    }
    Ok(lines)
}

/// Makes these the bucket's only records.
pub(crate) async fn replace(journal: &mut Journal, records: &Records) -> Result<()> {
    if records.is_empty() {
        return journal.delete().await;
    }
    let records = records.iter().map(|(id, record)| (id, Some(record)));
    journal.replace(lines(records)?).await
}
