//! Times batches of jobs, each entrant in turn.

use std::io;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

pub type Entrant<'a> = (&'a str, &'a (dyn Fn(usize) -> io::Result<()> + Sync));

pub struct Heat<'a> {
    pub title: &'a str,
    pub rounds: usize,
    pub jobs: usize,
    pub at_once: usize,
    pub pause: Duration,
}

impl Heat<'_> {
    /// Prints each entrant's median time for all the jobs, as a ratio to the first's, and for one job.
    pub fn run(&self, entrants: &[Entrant<'_>]) -> io::Result<()> {
        let mut lanes = Vec::from_iter(
            entrants
                .iter()
                .map(|entrant| (entrant, Vec::new(), Vec::new())),
        );
        // Round 0 warms the caches.
        for round in 0..=self.rounds {
            for ((_, job), totals, singles) in &mut lanes {
                std::thread::sleep(self.pause);
                let started = Instant::now();
                let times = self.take_a_turn(job)?;
                if round > 0 {
                    totals.push(started.elapsed());
                    singles.extend(times);
                }
            }
        }
        println!(
            "\n{} ({} at once, {} rounds)",
            self.title, self.at_once, self.rounds
        );
        let mut peer = None;
        for ((name, _), mut totals, mut singles) in lanes {
            let [all, p50, p99] = [
                millis(&mut totals, 50),
                millis(&mut singles, 50),
                millis(&mut singles, 99),
            ];
            let measure = if self.jobs == 1 { p50 } else { all };
            let ratio = measure / *peer.get_or_insert(measure);
            println!(
                "  {name:<28} {ratio:>6.2}x   all {all:>8.1} ms   each: p50 {p50:>7.2} ms   p99 {p99:>7.2} ms"
            );
        }
        Ok(())
    }

    fn take_a_turn(
        &self,
        job: &(dyn Fn(usize) -> io::Result<()> + Sync),
    ) -> io::Result<Vec<Duration>> {
        let next = AtomicUsize::new(0);
        let client = || {
            let numbers = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
            let timed = |number| {
                let started = Instant::now();
                job(number).map(|()| started.elapsed())
            };
            numbers
                .take_while(|number| *number < self.jobs)
                .map(timed)
                .collect::<io::Result<Vec<_>>>()
        };
        std::thread::scope(|scope| {
            let others = Vec::from_iter((1..self.at_once).map(|_| scope.spawn(client)));
            let mut times = client()?;
            for other in others {
                times.extend(
                    other
                        .join()
                        .map_err(|_| io::Error::other("a client failed"))??,
                );
            }
            Ok(times)
        })
    }
}

fn millis(times: &mut [Duration], percent: usize) -> f64 {
    times.sort();
    (times.get(times.len() * percent / 100)).map_or(f64::NAN, |time| time.as_secs_f64() * 1e3)
}
