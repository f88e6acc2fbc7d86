//! The metrics of workflows and activities.

use std::{sync::Arc, time::Duration};

use crate::{InstanceState, instance::Record, names::is_entity};

/// Counts a workflow that has begun, finished or become blocked.
pub(crate) fn count_change(id: &str, before: Option<&Record>, after: Option<&Record>) {
    let before = before.map(|record| record.state);
    let Some(after) = after.filter(|it| Some(it.state) != before && !is_entity(id)) else {
        return;
    };
    let outcome = match after.state {
        _ if before.is_none_or(InstanceState::is_finished) => "started",
        InstanceState::Completed => "completed",
        InstanceState::Failed => "failed",
        InstanceState::Cancelled => "cancelled",
        InstanceState::Terminated => "terminated",
        InstanceState::Blocked => "blocked",
        _ => return,
    };
    let labels = labels("orchestration", &after.name, outcome);
    if let Some(finished) = after.finished {
        let span = Duration::from_millis(finished.saturating_sub(after.created));
        metrics::histogram!("journal_taskhub_workflow_duration_seconds", labels.clone())
            .record(span);
    }
    metrics::counter!("journal_taskhub_workflows_total", labels).increment(1);
}

/// Counts a run of an activity that has begun, or ended after `span`.
pub(crate) fn count_activity(name: &Arc<str>, outcome: &'static str, span: Option<Duration>) {
    let labels = labels("activity", name, outcome);
    if let Some(span) = span {
        metrics::histogram!("journal_taskhub_activity_duration_seconds", labels.clone())
            .record(span);
    }
    metrics::counter!("journal_taskhub_activities_total", labels).increment(1);
}

fn labels(key: &'static str, name: &Arc<str>, outcome: &'static str) -> Vec<metrics::Label> {
    let name = metrics::Label::new(key, Arc::clone(name));
    vec![name, metrics::Label::from_static_parts("outcome", outcome)]
}
