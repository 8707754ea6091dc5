//! Which files are fetched, from where, and their hashes: each study's items and recorded answers.

#[derive(Debug, PartialEq, Eq)]
pub struct Repository {
    /// The repository's name on GitHub.
    pub name: &'static str,
    pub commit: &'static str,
    /// The folder that holds the repository's files, in the cache and in a copy.
    pub(super) folder: &'static str,
}

pub struct Pin {
    pub study: &'static str,
    pub repository: &'static Repository,
    /// A file, or with a final `/` a folder of `.txt` files.
    pub path: &'static str,
    /// For a folder, the hash of what `sha256sum` prints for its files, sorted by path.
    pub sha256: &'static str,
}

const fn pin(
    study: &'static str,
    repository: &'static Repository,
    path: &'static str,
    sha256: &'static str,
) -> Pin {
    Pin { study, repository, path, sha256 }
}

const EMERGENT: Repository = Repository {
    name: "taylorwwebb/emergent_analogies_LLM",
    commit: "145e72b5be6b845dfdc69450075f88930e9a661f",
    folder: "emergent_analogies_LLM",
};

const COUNTERFACTUAL: Repository = Repository {
    name: "taylorwwebb/counterfactual_analogies",
    commit: "e1fb74ca72fa1ab34124ce62d92b5f4be2dbc0cd",
    folder: "counterfactual_analogies",
};

/// The runs that the paper reports, which a later commit overwrote.
const COUNTERFACTUAL_2024: Repository = Repository {
    name: "taylorwwebb/counterfactual_analogies",
    commit: "1694707ae1e8a2f76df641b568f747f3426f0e69",
    folder: "counterfactual_analogies/at-1694707",
};

const WORKING_MEMORY: Repository = Repository {
    name: "Daniel-Gong/ChatGPT-WM",
    commit: "1c1467b954687397ce65afd24fa5ec366155aa7c",
    folder: "ChatGPT-WM",
};

const GENERALIZATION: Repository = Repository {
    name: "lechmazur/generalization",
    commit: "c895bdbc4bd7c2a8be8cbdb5668056152c7b8900",
    folder: "generalization",
};

#[rustfmt::skip]
pub static PINS: &[Pin] = &[
    pin("digit-matrices", &EMERGENT, "digit_mat/all_problems.npz",
        "8ccef408112108fd5994d4cc131a498c68f1cc474be185376616ad3ee37f3362"),
    pin("digit-matrices", &EMERGENT, "digit_mat/all_problems_1thru5.npz",
        "78160e054e5cf3df083879d44959ac9de56bc245ab88e1f398cc550983a3800d"),
    pin("digit-matrices", &EMERGENT, "digit_mat/gpt_matprob_results.npz",
        "1a2574012901ff55e001f93416a165865fc19365a11db4e7a06b8ed38b802b4c"),
    pin("digit-matrices", &EMERGENT, "digit_mat/gpt_matprob_results_1thru5.npz",
        "af0ea6d9bffa2e36f657e08257df9f85bc4b6b8c3e20d19e9dc93e45e6a66e38"),
    pin("letter-strings", &EMERGENT, "letter_string/all_prob.npz",
        "2a235f3fd7f11c9a3d7bf550b316cfa0b0849fcdbcac89baa088c2ffeb238a79"),
    pin("letter-strings", &EMERGENT, "letter_string/gpt3_letterstring_results.npz",
        "096ad53a060d4fdee70f5c8290a1ce8d7c8fbe47ae05aec83fbc0fec2d757071"),
    pin("letter-strings", &EMERGENT, "letter_string/gpt3_letterstring_results_noprompt.npz",
        "9f538f9bcd6b7453981401f82e2eddfa4a6ae851562e7136042c39e7fd9b5d59"),
    pin("letter-strings", &EMERGENT, "letter_string/gpt3_letterstring_results_sentence.npz",
        "bb1da3856578663a0b558b44e8928035f719beffdf07509b7d9594fa2f4f859b"),
    pin("verbal-analogies", &EMERGENT, "UCLA_VAT/UCLA_VAT.xlsx",
        "535eac3bb3b62c124375699d298dfee4572f1444cf9eb739c26cd970f53adff1"),
    pin("verbal-analogies", &EMERGENT, "UCLA_VAT/UCLA_VAT_results.npz",
        "3d28d4e20203be37aa5c656b614e5b45759755eb65c9ffb150d3c3b2f0999410"),
    pin("story-analogies", &EMERGENT, "story_analogies/gpt4_data.csv",
        "65c497fdec872dea828ecd2c18160cb559db1631a498063084397a243228e828"),
    pin("story-analogies", &EMERGENT, "story_analogies/human_vs_gpt3_data.csv",
        "01020ab01ecb3321cb4aad2bbeb140f364343e7f86308a1450c9d94273b9c643"),
    pin("counterfactual", &COUNTERFACTUAL, "all_prob_synthetic_int1.npz",
        "1a28e7871da1f99184bd5ff070198eac90d1495896bbb8a4157bc171fa152cbd"),
    pin("counterfactual", &COUNTERFACTUAL, "all_prob_synthetic_int2.npz",
        "ed20907dca5928e2bdecbfc43cafd311814e8006935e9b839665c086e38e3658"),
    pin("counterfactual", &COUNTERFACTUAL_2024, "gpt-4-0125-preview_int1_results.npz",
        "06fdb2058765d881762514de9f142eebcc4f4b62e3d944cc425263c8ef0b4ca4"),
    pin("counterfactual", &COUNTERFACTUAL_2024, "gpt-4-0125-preview_int2_results.npz",
        "0adef9140f0e0df80eabded17cc4f617be24180a13ab90ba49f8e66f4bd17ef6"),
    pin("n-back", &WORKING_MEMORY, "datasets/",
        "6e376086044112cc5ec1f74fc2a205ea06d5649b273b65c2ef40a01156131d01"),
    pin("n-back", &WORKING_MEMORY, "results/all_trials_spatial_3*3.json",
        "4a723651785df882c32e349817d68c3cc072c3fd02f23f13ff8473dd9a84d69b"),
    pin("n-back", &WORKING_MEMORY, "results/all_trials_spatial_4*4.json",
        "9d6f4e1ae27d4033fdb167cc93ea70ce0599bff3293604fb6fc69091b920478b"),
    pin("n-back", &WORKING_MEMORY, "results/all_trials_spatial_5*5.json",
        "2cd1b76c269acaaaf1bd363cbfb3fbbcf8b4b9a9a93643d43b4f3f90059313f9"),
    pin("n-back", &WORKING_MEMORY, "results/all_trials_spatial_7*7.json",
        "f015c858f5c3248080256f14f1701dc96076526afb3fc2fff7dc623db7dac978"),
    pin("n-back", &WORKING_MEMORY, "results/all_trials_spatial_abstraction.json",
        "2421ada5cc48223241ea5d75f7071e59d09166c58ddd57fa66190f48ddb92c7a"),
    pin("n-back", &WORKING_MEMORY, "results/all_trials_spatial_abstraction_2.json",
        "e15cf6fb5c33306a7bae1549e637ebd7c49dcd37c8149ae22c3d35e81d52047c"),
    pin("n-back", &WORKING_MEMORY, "results/all_trials_spatial_feedback.json",
        "524f1e944404d3c2d860a10d7d61f64f7955c8899cdaffb7001ee300aebf2681"),
    pin("n-back", &WORKING_MEMORY, "results/all_trials_spatial_think_by_step.json",
        "063445ffe02859c28e8f277b79e73705af44ec5c1d985719faf7a3d9a627055c"),
    pin("n-back", &WORKING_MEMORY, "results/all_trials_spatial_with_noise.json",
        "5e5fbec648ad5fe98f27b23b8a08853f2d9656783fe05e433727553e7fefb25e"),
    pin("n-back", &WORKING_MEMORY, "results/all_trials_verbal.json",
        "c514d6d368c8293c2df3f70aae30fe44fd42b11db6eabacb2c4f19c9f9ae8711"),
    pin("n-back", &WORKING_MEMORY, "results/all_trials_verbal_Vicuna-13B.json",
        "23654188fbb2d3632b677b02bd248712ea280aa28c50e48fc5fc52502615c5b0"),
    pin("n-back", &WORKING_MEMORY, "results/all_trials_verbal_Vicuna-7B.json",
        "916a7832a5690f9eb9fdc76e7c944f6326a5574f9752440231f901492336e455"),
    pin("n-back", &WORKING_MEMORY, "results/all_trials_verbal_bloomz-7b.json",
        "afc49fcc3861a29eb4fad3cadb3140cc16b2bcfd7bb8f25d3490388e639188d4"),
    pin("n-back", &WORKING_MEMORY, "results/all_trials_verbal_bloomz-7b1-mt.json",
        "b509d9e7b72224f39352ecffcf6ad7564fb9cbde0e90ed72426d3e4dd95fd124"),
    pin("n-back", &WORKING_MEMORY, "results/all_trials_verbal_chatglm-6b_v1.0.json",
        "d26b3a7e965b690a50ba469177e1cc23eb0986ee329e69c8e21d1be412341b8b"),
    pin("n-back", &WORKING_MEMORY, "results/all_trials_verbal_chatglm-6b_v1.1.json",
        "4873736e31094372356da893529930310d133285da7aec0c5012079e7f4af073"),
    pin("n-back", &WORKING_MEMORY, "results/all_trials_verbal_feedback.json",
        "aeb1e869eb36d46dc1036cd9e00d7c2fecafaae46eba51adcc25dea6deed6d27"),
    pin("n-back", &WORKING_MEMORY, "results/all_trials_verbal_gpt-4.json",
        "cdb613936aa4c30329867e3ad8cabc4460693177ce2b9994cd104ee343073797"),
    pin("n-back", &WORKING_MEMORY, "results/all_trials_verbal_noise.json",
        "ba7493de201fe12c7da0a0c0c171e4cafaf7428bbc5082a1ada3e5321dd2fd1c"),
    pin("n-back", &WORKING_MEMORY, "results/all_trials_verbal_think_by_step.json",
        "f7a137ca973ee7bab3e5a81bcc81df00c5b9315c46133bb25d92ffa5ce7122d7"),
    pin("thematic", &GENERALIZATION, "v1/pick/",
        "6e248ca8c1b543e893ebc70dbad01a6e6350c66ce7fc2d11fb4253c1a8b3d536"),
    pin("thematic", &GENERALIZATION, "v1/pick_res/o1-2024-12-17/",
        "c29ddbc609534ba97145f713537475254b56f46ee2161a647f999ad89d06eba8"),
    pin("thematic", &GENERALIZATION, "v1/pick_res/gpt-4o/",
        "e3af738dd504627d5d8179124f76d6ebe7dcbcf9835e54133898e0d44d7aa704"),
    pin("thematic", &GENERALIZATION, "v1/pick_res/qwq/",
        "b25ca7422be1317e623e9a77591585ebb1810a93991d194944bdff41e2f0dbab"),
    pin("thematic", &GENERALIZATION, "v1/pick_res/gemma/",
        "6be6eade16450e1f5aed61d63d252f2cd662aedc949a36d3e1e3c2ce4dc9e79c"),
];
