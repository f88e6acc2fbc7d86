//! Steps through a program along its log, and objects to the first entry that is not allowed there.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    super::{
        facts::{Call, End, Facts},
        program::{Action, CUT_SHORT, Cue, Entry, Number, Program, Step, Work, digest},
    },
    Rule, Verdict,
};

type Open<'a> = Vec<(Number, &'a Action)>;

pub(super) struct Machine<'a> {
    program: &'a Program,
    facts: &'a Facts,
    pub(super) begun: BTreeSet<Number>,
    pub(super) ended: BTreeSet<Number>,
    /// When each timer is due.
    dues: BTreeMap<Number, u64>,
    /// The digest of the log at each activity's beginning.
    views: BTreeMap<Number, u32>,
    /// The place of the next event of each name.
    next_event: BTreeMap<&'a str, usize>,
    /// The place of its latest operation in each ledger.
    last_operation: BTreeMap<u8, usize>,
    swapped: String,
}

impl<'a> Machine<'a> {
    pub(super) fn new(program: &'a Program, facts: &'a Facts) -> Self {
        Self {
            program,
            facts,
            begun: BTreeSet::new(),
            ended: BTreeSet::new(),
            dues: BTreeMap::new(),
            views: BTreeMap::new(),
            next_event: BTreeMap::new(),
            last_operation: BTreeMap::new(),
            swapped: String::new(),
        }
    }

    pub(super) fn follow(&mut self, log: &[Entry]) -> Verdict {
        for (place, entry) in log.iter().enumerate() {
            let open = self.first_open(&self.program.executions);
            let (Entry::Began(number) | Entry::Due(number, _) | Entry::Ended(number, _)) = *entry;
            let Some((_, action)) = open.iter().find(|it| it.0 == number) else {
                return Err((Rule::Meaning, format!("{entry:?} is out of turn")));
            };
            let is_first = self.begun.insert(number);
            require!(
                is_first == matches!(entry, Entry::Began(_)),
                Meaning,
                "{entry:?} is misplaced"
            );
            match entry {
                Entry::Began(_) => self.begin(number, action, &log[..=place])?,
                Entry::Due(_, due) => _ = self.dues.insert(number, *due),
                Entry::Ended(_, value) => {
                    self.end(number, action, value, &open)?;
                    self.ended.insert(number);
                }
            }
        }
        let open = self.first_open(&self.program.executions);
        require!(open.is_empty(), Meaning, "it ended before {open:?}");
        Ok(())
    }

    /// The actions of a step that may begin or end now. None, if it is over.
    fn open(&self, step: &'a Step) -> Open<'a> {
        match step {
            Step::Do(number, _) if self.ended.contains(number) => Vec::new(),
            Step::Do(number, action) => vec![(*number, action)],
            Step::Sequence(steps) | Step::Locked(_, steps) => self.first_open(steps),
            Step::Race(steps) if steps.iter().any(|it| self.open(it).is_empty()) => Vec::new(),
            Step::Join(steps) | Step::Race(steps) => {
                steps.iter().flat_map(|it| self.open(it)).collect()
            }
        }
    }

    fn first_open(&self, steps: &'a [Step]) -> Open<'a> {
        let mut open = steps.iter().map(|step| self.open(step));
        open.find(|it| !it.is_empty()).unwrap_or_default()
    }

    fn begin(&mut self, number: Number, action: &Action, log: &[Entry]) -> Verdict {
        match action {
            Action::Work(_) => {
                let view = digest(log);
                self.views.insert(number, view);
                let is_same = self.facts.runs_of(number).all(|it| it.view == view);
                let is_restarted = !self.facts.calls_to(self.program, &Cue::Restart).is_empty();
                require!(
                    is_same || is_restarted,
                    ReplayIsRareAndFaithful,
                    "{number} had another past"
                );
            }
            Action::Call(key) | Action::Signal(key) => {
                if let Some(place) = self.facts.place_in(*key, number) {
                    let is_in_order = self.last_operation.insert(*key, place) < Some(place);
                    require!(
                        is_in_order,
                        Meaning,
                        "{number} overtook an earlier operation"
                    );
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn end(&mut self, number: Number, action: &'a Action, value: &str, open: &Open) -> Verdict {
        let is_allowed = match action {
            Action::Work(work) => return self.give(number, *work, value),
            Action::Wait(name) => return self.receive(name, value, open),
            Action::Timer(_) => return self.fire(number, value, open),
            Action::Child { program, .. } => match self.facts.ends_of(program) {
                [End::Returned { log, is_error }] => {
                    let word = if *is_error { "error" } else { "ok" };
                    value == format!("{word} {}", digest(log))
                }
                _ => value == CUT_SHORT,
            },
            Action::Call(key) => {
                let place = self.facts.place_in(*key, number);
                place.is_some_and(|place| value == place.to_string())
            }
            Action::Swap => {
                let before = std::mem::replace(&mut self.swapped, number.to_string());
                value == format!("{before} {before}")
            }
            Action::Now => value.parse::<u64>().is_ok(),
            Action::Guid => value.len() >= 32,
            Action::Sleep(_) | Action::Detach(_) | Action::Signal(_) => value.is_empty(),
        };
        require!(is_allowed, Meaning, "{number} cannot give {value:?}");
        Ok(())
    }

    fn give(&self, number: Number, work: Work, value: &str) -> Verdict {
        let runs = || self.facts.runs_of(number);
        let is_exhausted = work.has_timeout() || runs().count() >= work.attempts();
        let run = runs().find(|run| match &run.result {
            Ok(result) => value == format!("ok {result}"),
            Err(error) => value == format!("error {error}") && is_exhausted,
        });
        let may_time_out = value == CUT_SHORT && work.has_timeout();
        require!(
            run.is_some() || may_time_out,
            Meaning,
            "{number} cannot give {value:?}"
        );
        let is_its_own = run.is_none_or(|run| run.view == self.views[&number]);
        require!(
            is_its_own,
            MessagesAreForOneRun,
            "{value} was for another run"
        );
        Ok(())
    }

    /// The events of a name that it has not had yet, and the place of the first.
    fn unread(&self, name: &str) -> (usize, Vec<&'a Call>) {
        let next = self.next_event.get(name).copied().unwrap_or_default();
        let mut events = self.facts.calls_to(self.program, &Cue::Event(name.into()));
        (next, events.split_off(next))
    }

    fn receive(&mut self, name: &'a str, value: &str, open: &Open) -> Verdict {
        let (next, unread) = self.unread(name);
        let skipped = value
            .parse::<usize>()
            .ok()
            .and_then(|it| it.checked_sub(next));
        let Some(skipped) = skipped.filter(|it| *it < unread.len()) else {
            return Err((Rule::Meaning, format!("{name} {value} is not to come")));
        };
        let is_next = unread[..skipped].iter().all(|it| it.may_be_lost);
        require!(
            is_next,
            NothingIsDropped,
            "{name} {value} came to {} before {:?}",
            self.program.number,
            unread[0]
        );
        self.next_event.insert(name, next + skipped + 1);
        let sent = unread[skipped].reply.as_ref().map_or(0, |it| it.sent);
        self.no_timer_is_due_before(sent, open)
    }

    fn fire(&self, number: Number, value: &str, open: &Open) -> Verdict {
        let (due, now) = (self.dues[&number], value.parse().unwrap_or(0));
        require!(
            now >= due,
            TimeDecidesRaces,
            "{number} fired at {now}, before {due}"
        );
        for (wait, action) in open.iter().filter(|it| self.begun.contains(&it.0)) {
            if let Action::Wait(name) = action
                && let Some(reply) = self.unread(name).1.first().and_then(|it| it.reply.as_ref())
            {
                require!(
                    reply.accepted >= due,
                    TimeDecidesRaces,
                    "{number} beat the event of {wait}"
                );
            }
        }
        let [from, to] =
            [Cue::Suspend, Cue::Resume].map(|it| self.facts.reply_to(self.program, &it));
        if let Some((from, to)) = from.filter(|it| it.answer == "Accepted").zip(to) {
            let is_suspended = from.accepted < now && now < to.sent;
            require!(
                !is_suspended,
                OperatorsNeedNoCode,
                "{number} fired during a suspension"
            );
        }
        self.no_timer_is_due_before(due, open)
    }

    fn no_timer_is_due_before(&self, time: u64, open: &Open) -> Verdict {
        for (number, _) in open {
            let is_later = self.dues.get(number).is_none_or(|due| *due >= time);
            require!(
                is_later,
                TimeDecidesRaces,
                "{number} was overtaken by something later"
            );
        }
        Ok(())
    }
}
