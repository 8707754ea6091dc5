//! Solves a problem from its prompt alone, and shares no code with the generator.

const ORDERS: [&str; 7] = [
    "a b c d e f g h i j k l m n o p q r s t u v w x y z",
    "α β γ δ ε ζ η θ ι κ λ μ ν ξ ο π ρ σ τ υ φ χ ψ ω",
    "cold cool warm hot",
    "love like dislike hate",
    "jack queen king ace",
    "penny nickel dime quarter",
    "second minute hour day",
];

pub fn solve(prompt: &str) -> String {
    let mut strings = match prompt.split_once("If ") {
        Some((_, sentence)) => {
            let (a, rest) = sentence.split_once(" changes to ").unwrap();
            let (b, c) = rest.split_once(", then ").unwrap();
            vec![a, b, c.strip_suffix(" should change to ").unwrap()]
        }
        None => prompt.split('[').filter_map(|part| Some(part.split_once(']')?.0)).collect(),
    };
    let numbers = Vec::from_iter((1..=26).map(|number| number.to_string())).join(" ");
    let given = (strings.len() == 4).then(|| strings.remove(0));
    let orders = given.into_iter().chain(ORDERS).chain([numbers.as_str()]);
    let orders = Vec::from_iter(orders.map(|order| Vec::from_iter(order.split(' '))));
    let ranks = |items: &[&str]| {
        let order =
            orders.iter().find(|order| items.iter().all(|item| order.contains(item))).unwrap();
        let rank = |item| order.iter().position(|own| own == item).unwrap() as i32;
        (order, Vec::from_iter(items.iter().map(rank)))
    };
    let [a, b, mut c] = [0, 1, 2].map(|index| Vec::from_iter(strings[index].split(' ')));

    let doubled = c.chunks(2).all(|pair| pair.len() == 2 && pair[0] == pair[1]);
    if doubled {
        c = c.into_iter().step_by(2).collect();
    }
    let spaced_by = |filler: &&str| c.chunks(2).all(|pair| pair.get(1) == Some(filler));
    let filler = ["x", "0"].into_iter().find(spaced_by);
    if filler.is_some() {
        c = c.into_iter().step_by(2).collect();
    }
    let (order, c) = ranks(&c);
    let mut answer = Vec::new();
    for rank in transform(&ranks(&a).1, &ranks(&b).1, c) {
        for item in [Some(order[rank as usize]), filler].into_iter().flatten() {
            answer.extend(vec![item; 1 + usize::from(doubled)]);
        }
    }
    answer.join(" ")
}

fn transform(a: &[i32], b: &[i32], mut c: Vec<i32>) -> Vec<i32> {
    let differing = |x: &[i32], y: &[i32]| x.iter().zip(y).filter(|(x, y)| x != y).count();
    let (step, last) = (c[1] - c[0], c.len() - 1);
    if b.len() > a.len() {
        c.push(c[last] + step);
    } else if b.len() < a.len() {
        c.dedup();
    } else if differing(a, b) == 2 {
        let mut sorted = c.clone();
        sorted.sort();
        if differing(&c, &sorted) > 2 {
            sorted.reverse();
        }
        return sorted;
    } else if a.len() == 5 {
        let lines = (0..26).flat_map(|start| {
            [1, 2, -1, -2].map(|step| Vec::from_iter((0..=last as i32).map(|i| start + i * step)))
        });
        let near = Vec::from_iter(lines.filter(|line| differing(line, &c) == 1));
        assert_eq!(near.len(), 1, "{c:?} has no single mending");
        return near[0].clone();
    } else if a[0] == b[0] {
        c[last] += step;
    } else {
        c[0] -= step;
    }
    c
}
