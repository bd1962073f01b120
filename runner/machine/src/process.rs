//! A running command, wherever it runs: its streams, its deadlines and its end.

use std::pin::Pin;
use std::time::Duration;

use anyhow::Result;
use shimyard_plumbing::Problem;
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout, timeout_at};

use crate::terminal::Window;
use crate::{Command, Exit, Output};

/// Reads that may wait for the consumer before the command itself is made to wait.
pub(crate) const BACKLOG: usize = 16;
/// How long a background child may hold the streams open once the command has exited, by default.
const LINGER: Duration = Duration::from_secs(2);
/// More than the pipes and SSH's buffers hold, so any further output is from an escaped process.
const MAX_DRAIN: usize = 16 << 20;

/// A command's stdin. Shut it down, then drop it, to end the input.
pub type Input = Pin<Box<dyn AsyncWrite + Send + Sync>>;

#[derive(Debug, PartialEq, Eq)]
pub enum Event {
    Stdout(Vec<u8>),
    Stderr(Vec<u8>),
    /// Always the last event.
    Exit(Exit),
}

/// A process group on some machine.
pub(crate) trait Group: Send + Sync {
    fn id(&self) -> u32;
    /// Sends a signal, named without `SIG`, to every member. It goes even if nobody awaits it.
    fn signal(&self, name: &'static str) -> Delivery;
    /// Tells the group's terminal, if it has one, of a new size.
    fn resize(&self, _window: Window) {}
}

/// Ends once a signal has been delivered, or cannot be.
pub(crate) type Delivery = Pin<Box<dyn Future<Output = Reached> + Send + Sync>>;

/// Who in a group was still there when it was signalled.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reached {
    Command,
    OnlyChildren,
    Nobody,
}

/// A running command. Dropping it kills the command's whole process group.
pub struct Process {
    /// Here an exit can precede the last output. The channel closes after both.
    events: mpsc::Receiver<Event>,
    input: Option<Input>,
    group: Box<dyn Group>,
    killer: Option<Delivery>,
    killed: Reached,
    linger: Duration,
    /// The exit that the command itself reported.
    own_exit: Option<Exit>,
    has_output_closed: bool,
    deadline: Option<Instant>,
    silence: Option<Duration>,
    /// Stops at the exit.
    last_heard: Instant,
    state: State,
}

#[derive(Clone)]
enum State {
    Running,
    /// It has exited, and its streams may stay open until then.
    Lingering(Exit, Instant),
    /// Its group was killed for this reason. The rest of its output may take this much more
    /// waiting, from when the signal has arrived, and this many bytes.
    Draining(Exit, Duration, usize),
    Ended(Exit),
}

impl Process {
    pub(crate) fn new(
        command: &Command,
        events: mpsc::Receiver<Event>,
        input: Input,
        group: Box<dyn Group>,
    ) -> Self {
        let now = Instant::now();
        let default = command.silence.is_none().then_some(Command::DEFAULT_DEADLINE);
        Self {
            events,
            input: Some(input),
            group,
            killer: None,
            killed: Reached::Nobody,
            linger: LINGER,
            own_exit: None,
            has_output_closed: false,
            deadline: command.deadline.or(default).and_then(|total| now.checked_add(total)),
            silence: command.silence,
            last_heard: now,
            state: State::Running,
        }
    }

    /// The id of the process and of its group, on its own machine.
    pub fn id(&self) -> u32 {
        self.group.id()
    }

    /// Takes stdin. If nobody has when the first event is asked for, the input is empty.
    pub fn take_input(&mut self) -> Option<Input> {
        self.input.take()
    }

    /// Adds `line` to the input. A command is free to leave it unread, or to be gone already.
    pub async fn offer(&mut self, line: &str) {
        if let Some(input) = &mut self.input {
            let _ = input.write_all(format!("{line}\n").as_bytes()).await;
        }
    }

    /// The next output, or the exit. An error means that the machine itself was lost.
    pub async fn next(&mut self) -> Result<Event> {
        if let Some(mut input) = self.input.take() {
            // A command that has already exited has no input left to close.
            let _ = timeout(LINGER, input.shutdown()).await;
        }
        loop {
            let output = match self.state.clone() {
                State::Running => self.run().await?,
                State::Lingering(exit, until) => self.linger(exit, until).await,
                State::Draining(exit, patience, room) => self.drain(exit, patience, room).await,
                State::Ended(exit) => {
                    self.await_killer().await;
                    Some(Event::Exit(exit))
                }
            };
            if let Some(event) = output {
                return Ok(event);
            }
        }
    }

    /// Kills the whole group, and waits until that is done.
    pub async fn stop(mut self) {
        // Unread output would hold up the connection that has to carry the signal.
        self.events.close();
        if self.is_alive() {
            self.kill(Exit::Signal("KILL".into()));
        }
        self.await_killer().await;
    }

    pub fn resize(&self, window: Window) {
        self.group.resize(window);
    }

    pub(crate) fn signal(&self, name: &'static str) -> Delivery {
        self.group.signal(name)
    }

    /// Returns the deadline that it had.
    pub(crate) fn replace_deadline(&mut self, deadline: Option<Instant>) -> Option<Instant> {
        std::mem::replace(&mut self.deadline, deadline)
    }

    pub(crate) fn deadline(&self) -> Option<Instant> {
        self.deadline
    }

    /// Whether its group has been killed, or will be by the next call of [`Self::next`].
    pub(crate) fn is_overdue(&self) -> bool {
        !self.is_alive() || self.is_past_deadline()
    }

    pub(crate) fn set_linger(&mut self, linger: Duration) {
        self.linger = linger;
    }

    /// For time in which its output was not read.
    pub(crate) fn extend_linger(&mut self, time: Duration) {
        if let State::Lingering(_, until) = &mut self.state {
            *until += time;
        }
    }

    /// How long its streams have stayed open since it exited.
    pub(crate) fn lingered(&self) -> Duration {
        let State::Lingering(_, until) = self.state else { return Duration::ZERO };
        self.linger.saturating_sub(until - Instant::now())
    }

    /// Whether it ended by itself, and a child that held its streams was killed or given up on.
    pub(crate) fn is_output_cut(&self) -> bool {
        matches!(&self.state, State::Ended(exit) if Some(exit) == self.own_exit.as_ref())
            && (self.killed == Reached::OnlyChildren || !self.has_output_closed)
    }

    /// Collects the output until the command ends, or until either stream passes `limit`.
    pub async fn collect(self, limit: usize) -> Result<Output> {
        Ok(self.collect_timed(limit).await?.0)
    }

    /// The same, and when it ended. A child can hold its streams open beyond that.
    pub async fn collect_timed(mut self, limit: usize) -> Result<(Output, Instant)> {
        let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
        loop {
            let (stream, bytes) = match self.next().await? {
                Event::Stdout(bytes) => (&mut stdout, bytes),
                Event::Stderr(bytes) => (&mut stderr, bytes),
                Event::Exit(exit) => return Ok((Output { exit, stdout, stderr }, self.last_heard)),
            };
            stream.extend(bytes);
            if stream.len() > limit {
                stream.truncate(limit);
                self.stop().await;
                return Ok((Output { exit: Exit::OutputLimit, stdout, stderr }, Instant::now()));
            }
        }
    }

    async fn run(&mut self) -> Result<Option<Event>> {
        if self.is_past_deadline() {
            self.kill(Exit::TimedOut);
            return Ok(None);
        }
        let stall = self.silence.and_then(|silence| self.last_heard.checked_add(silence));
        // Waiting output wins over an alarm that has passed, so a slow reader causes no stall.
        let heard = match stall.into_iter().chain(self.deadline).min() {
            Some(alarm) => timeout_at(alarm, self.events.recv()).await,
            None => Ok(self.events.recv().await),
        };
        self.last_heard = Instant::now();
        match heard {
            Ok(Some(Event::Exit(exit))) => {
                self.own_exit = Some(exit.clone());
                self.state = State::Lingering(exit, self.last_heard + self.linger);
            }
            Ok(Some(output)) => return Ok(Some(output)),
            Ok(None) => return Err(lost().into()),
            Err(_) if self.is_past_deadline() => self.kill(Exit::TimedOut),
            Err(_) => self.kill(Exit::Stalled),
        }
        Ok(None)
    }

    async fn linger(&mut self, exit: Exit, until: Instant) -> Option<Event> {
        let until = self.deadline.map_or(until, |deadline| deadline.min(until));
        match timeout_at(until, self.events.recv()).await {
            Ok(None) => (self.state, self.has_output_closed) = (State::Ended(exit), true),
            Ok(Some(Event::Exit(_))) if Instant::now() < until => {}
            Ok(Some(Event::Exit(_))) | Err(_) => self.kill(exit),
            Ok(output) => {
                if Instant::now() >= until {
                    self.kill(exit);
                }
                return output;
            }
        }
        None
    }

    async fn drain(&mut self, reason: Exit, patience: Duration, room: usize) -> Option<Event> {
        let start = Instant::now();
        let (heard, waited) = match &mut self.killer {
            Some(killer) => tokio::select! {
                Some(event) = self.events.recv() => (Ok(Some(event)), Duration::ZERO),
                killed = killer => {
                    (self.killed, self.killer) = (killed, None);
                    return None;
                }
            },
            None => (timeout(patience, self.events.recv()).await, start.elapsed()),
        };
        self.has_output_closed = matches!(heard, Ok(None));
        let Ok(Some(event)) = heard else {
            self.events.close();
            self.state = State::Ended(self.exit_before_kill().unwrap_or(reason));
            return None;
        };
        let (length, output) = match event {
            Event::Stdout(ref bytes) | Event::Stderr(ref bytes) => (bytes.len(), Some(event)),
            Event::Exit(exit) => {
                self.own_exit.get_or_insert(exit);
                (1, None)
            }
        };
        self.state = match room.checked_sub(length) {
            Some(room) => State::Draining(reason, patience.saturating_sub(waited), room),
            None => {
                self.events.close();
                State::Ended(reason)
            }
        };
        output
    }

    /// A command may have finished in time, with its exit status queued behind unread output.
    fn exit_before_kill(&self) -> Option<Exit> {
        // `sudo` cannot be signalled, and passes on that its child was killed.
        let was_killed = |exit: &Exit| exit.status() == 128 + 9;
        self.own_exit.clone().filter(|exit| self.killed != Reached::Command && !was_killed(exit))
    }

    fn is_alive(&self) -> bool {
        matches!(self.state, State::Running | State::Lingering(..))
    }

    fn is_past_deadline(&self) -> bool {
        self.deadline.is_some_and(|deadline| deadline <= Instant::now())
    }

    fn kill(&mut self, exit: Exit) {
        self.killer = Some(self.group.signal("KILL"));
        self.state = State::Draining(exit, LINGER, MAX_DRAIN);
    }

    async fn await_killer(&mut self) {
        if let Some(killer) = &mut self.killer {
            self.killed = killer.await;
            self.killer = None;
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if self.is_alive() {
            drop(self.group.signal("KILL"));
        }
    }
}

pub(crate) fn lost() -> Problem {
    Problem::failure(
        "the guest stopped, or stopped answering, in the middle of a command",
        "run it again; if that repeats, give the guest more memory with --memory",
    )
}
