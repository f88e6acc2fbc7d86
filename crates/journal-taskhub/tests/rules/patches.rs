//! A marker in the history lets changed code keep the old path for older instances.

use journal_taskhub::InstanceState::Blocked;

use crate::site::{Code, Site, WAYS, flow, step};

/// Twice a wait and a step. With `None`, the code asks whether it is patched.
fn code(is_new: Option<bool>) -> Code {
    flow(move |context, _| async move {
        let mut path = Vec::new();
        for _ in 0..2 {
            context.schedule_wait("go").await;
            let is_new = is_new.unwrap_or_else(|| context.patched("change"));
            path.push(step(&context, if is_new { "new" } else { "old" }).await?);
        }
        match &*context.schedule_wait("go").await {
            "again" => context.continue_as_new("").await,
            _ => Ok(path.join(" ")),
        }
    })
}

async fn go(site: &Site, id: &str, times: usize) {
    for _ in 0..times {
        site.raise(id, "go", "").await;
    }
}

#[tokio::test(start_paused = true)]
async fn only_an_execution_that_has_passed_the_point_keeps_the_old_path() {
    for way in WAYS {
        let mut site = Site::new(way, code(Some(false))).await;
        for id in ["before", "past", "continued"] {
            site.begin(id, "Main", "").await;
        }
        go(&site, "past", 1).await;
        go(&site, "continued", 2).await;
        site.deploy(code(None)).await;
        site.begin("fresh", "Main", "").await;
        site.raise("continued", "go", "again").await;
        for id in ["before", "past", "continued", "fresh"] {
            go(&site, id, 1).await;
        }
        // The answers hold in a replay.
        site.deploy(code(None)).await;
        for (id, expected) in [
            ("before", "new new"),
            ("past", "old old"),
            ("continued", "new new"),
            ("fresh", "new new"),
        ] {
            go(&site, id, 2).await;
            assert_eq!(site.completed(id).await, expected);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_call_can_be_removed_and_then_blocks_only_the_old_path() {
    for way in WAYS {
        let mut site = Site::new(way, code(Some(false))).await;
        for (id, next) in [("old", None), ("new", Some(true))] {
            site.begin(id, "Main", "").await;
            go(&site, id, 1).await;
            site.deploy(code(next)).await;
        }
        go(&site, "old", 2).await;
        go(&site, "new", 2).await;
        assert_eq!(site.completed("new").await, "new new");
        assert_eq!(site.state("old").await, Blocked);
    }
}
