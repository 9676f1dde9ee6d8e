//! Sorts documents by topic from their words, which are held as sparse rows.
//!
//! The documents are made up: most words follow Zipf's law, and a few come from those that the topic favours.

use std::collections::BTreeMap;

use eigenfit::prelude::*;
use rand_mt::Mt;

const DOCUMENTS: usize = 6000;
const TRAINING: usize = 4500;
const WORDS: usize = 20_000;
const TOPICS: [&str; 4] = ["cooking", "geology", "music", "sailing"];

/// How often each word occurs in a document on this topic.
fn document(topic: usize, random: &mut Mt) -> BTreeMap<u32, f32> {
    let mut uniform = || f64::from(random.next_u32()) / 2f64.powi(32);
    let mut counts = BTreeMap::new();
    for _ in 0..20 + (80.0 * uniform()) as usize {
        let rank = (WORDS as f64).powf(uniform()) as usize;
        let word = if uniform() < 0.1 { (rank + 4000 * (topic + 1)) % WORDS } else { rank - 1 };
        *counts.entry(word as u32).or_default() += 1.0;
    }
    counts
}

fn main() -> eigenfit::Result<()> {
    let (mut starts, mut words, mut values, mut labels) = (vec![0], Vec::new(), Vec::new(), Vec::new());
    let mut random = Mt::new(0);
    for topic in (0..DOCUMENTS).map(|number| number % TOPICS.len()) {
        let counts = document(topic, &mut random);
        let length = counts.values().map(|count| count.ln_1p().powi(2)).sum::<f32>().sqrt();
        words.extend(counts.keys());
        values.extend(counts.values().map(|count| count.ln_1p() / length));
        starts.push(words.len());
        labels.push(TOPICS[topic]);
    }
    println!("{DOCUMENTS} documents, {WORDS} words, {} values stored", values.len());
    let x = Sparse::<f32>::new::<usize, u32>(WORDS, starts, words, values)?;
    let (train, test) = (x.rows(0..TRAINING), x.rows(TRAINING..DOCUMENTS));

    let device = Device::auto();
    for classifier in [Classifier::from(LogisticRegression::new()), LinearSvc::new().into()] {
        let model = classifier.fit(&device, &train, &labels[..TRAINING])?;
        let predicted = model.predict(&device, &test)?;
        let right = predicted.iter().zip(&labels[TRAINING..]).filter(|(found, truth)| found == truth).count();
        println!(
            "{classifier}: test accuracy {:.3}; {}",
            right as f64 / predicted.len() as f64,
            model.report()
        );
    }
    Ok(())
}
