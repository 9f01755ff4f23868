# Published scores and descriptions. Every value is read as a string, to preserve its precision.
# A value that we could not verify is omitted, never guessed.

settings:  # config key: name and value, as the paper's text states them
  loss.lambda_sup: [λ_sup, 10]
  loss.lambda_sd: [λ_sd, 0.2]
  loss.tau: [τ, 0.4]
  model.alpha_res: [α_res, 1]
  model.width: [Shared width, 72]
  model.encoder_layers: [Layers of E, 3]
  model.encoder_heads: [Heads of E, 4]
  model.dropout: [Dropout of E, 0.1]
  model.pooling_heads: [Heads of GMHA, ""]
  text.encoder: [Text encoder, BERT-base-uncased]
  text.finetune: [Encoder fine-tuned, ""]
  text.max_tokens: [Maximum tokens, 50]
  train.batch_size: [Batch size, ""]
  train.lr: [Learning rate (Adam), ""]
  train.epochs: [Maximum epochs, ""]

benchmarks:
  mosi:
    title: CMU-MOSI
    get: Run "rual data fetch mosi", or download aligned_50.pkl through the README of github.com/thuiar/MMSA and run "rual data import aligned_50.pkl --name mosi".
    unchecked: [GCNet, DiCMoR, MHMF-BERT]
    rows:
      - {method: RUAL as published, acc2_non0: 86.1, f1_non0: 86.3, source: the RUAL paper}
      - {method: MulT, acc2_non0: 83.0, f1_non0: 82.8, acc7: 40.0, source: &dmmf "DMMF; Cai et al., Sci. Rep. 15:2126"}
      - {method: MISA, acc2_non0: 83.4, f1_non0: 83.6, acc7: 42.3, source: *dmmf}
      - {method: CubeMLP, acc2_non0: 85.6, f1_non0: 85.5, acc7: 45.5, source: &fine FINE (AAAI 2026)}
      - {method: MSG-MBA, acc2_non0: 85.7, f1_non0: 85.6, acc7: 45.3, source: *fine}
      - {method: EUAR, acc2_non0: 86.3, f1_non0: 86.3, acc7: 46.1, source: *fine}
      - {method: ConFEDE, acc2_non0: 85.52, f1_non0: 85.52, acc7: 42.27, source: &semi the Semi-IIN paper}
      - {method: Self-MM, acc2_non0: 85.98, f1_non0: 85.95, source: *semi}
      - {method: MMIM, acc2_non0: 86.06, f1_non0: 85.98, acc7: 46.65, source: *semi}
      - {method: MAG-BERT, acc2_non0: 86.1, f1_non0: 86.0, source: *semi}
      - {method: "MulT, MMSA's rerun", acc2_non0: 80.98, f1_non0: 80.95, acc7: 36.91, source: &mmsa thuiar/MMSA}
      - {method: "MISA, MMSA's rerun", acc2_non0: 83.54, f1_non0: 83.58, acc7: 41.37, source: *mmsa}
      - {method: "Self-MM, MMSA's rerun", acc2_non0: 85.46, f1_non0: 85.43, acc7: 46.67, source: *mmsa}
  mosei:
    title: CMU-MOSEI
    get: Run "rual data fetch mosei", or download aligned_50.pkl through the README of github.com/thuiar/MMSA and run "rual data import aligned_50.pkl --name mosei".
    unchecked: [GCNet, DiCMoR, MHMF-BERT]
    rows:
      - {method: RUAL as published, acc2_non0: 85.8, f1_non0: 85.9, source: the RUAL paper}
      - {method: MulT, acc2_non0: 82.5, f1_non0: 82.3, acc7: 51.8, source: *dmmf}
      - {method: MISA, acc2_non0: 85.5, f1_non0: 85.3, acc7: 52.2, source: *dmmf}
      - {method: CubeMLP, acc2_non0: 85.1, f1_non0: 84.5, acc7: 54.9, source: *fine}
      - {method: MSG-MBA, acc2_non0: 85.4, f1_non0: 85.4, acc7: 52.8, source: *fine}
      - {method: EUAR, acc2_non0: 86.6, f1_non0: 86.4, acc7: 54.9, source: *fine}
      - {method: ConFEDE, acc2_non0: 85.82, f1_non0: 85.83, acc7: 54.86, source: *semi}
      - {method: Self-MM, acc2_non0: 85.17, f1_non0: 85.30, source: *semi}
      - {method: MMIM, acc2_non0: 85.97, f1_non0: 85.94, acc7: 54.24, source: *semi}
      - {method: MAG-BERT, acc2_has0: 84.7, f1_has0: 84.5, source: *semi}
      - {method: "MulT, MMSA's rerun", acc2_non0: 84.63, f1_non0: 84.52, acc7: 52.84, source: *mmsa}
      - {method: "MISA, MMSA's rerun", acc2_non0: 84.67, f1_non0: 84.66, acc7: 52.05, source: *mmsa}
      - {method: "Self-MM, MMSA's rerun", acc2_non0: 85.15, f1_non0: 84.90, acc7: 53.87, source: *mmsa}
  mvsa-qmf:
    title: MVSA-Single, QMF split
    about: The 2592 pairs whose text and image labels agree.
    get: Get MVSA-Single from its authors (Niu et al. 2016) and the split files from github.com/QingyangZhang/QMF, then run "rual data import MVSA_Single --splits DIR --name mvsa-qmf".
    unchecked: [the paper's RUAL, late fusion, MMTM, TMC, QMF]
    rows: []
  mvsa-clmlf:
    title: MVSA-Single, CLMLF split
    about: All 4511 pairs.
    get: Get MVSA-Single from its authors (Niu et al. 2016) and the split files from github.com/Link-Li/CLMLF, then run "rual data import MVSA_Single --splits DIR --name mvsa-clmlf".
    unchecked: [the paper's RUAL, late fusion, MMTM, TMC, QMF]
    rows:
      - {method: MVCN, acc: 76.06, f1: 74.55, source: &mkvp "the README of MKVP's code"}
      - {method: MKVP, acc: 77.56, f1: 76.69, source: *mkvp}

weights:  # Fig. 4, on CMU-MOSEI, as far as the paper's text gives it
  text: {clean: 0.38, missing: 0.50}
  audio: {clean: 0.34, missing: 0.00}
  vision: {clean: 0.28, noisy: 0.22, missing: 0.30}

methods:  # methods that are not rerun: method, fusion, uncertainty, missing modalities, robustness
  - [ConFEDE, Contrasted similar and dissimilar projections, "no", "no", ""]
  - [GCNet, Graphs over a video's utterances, "no", Reconstructed, Randomly missing modalities]
  - [DiCMoR, Fusion after recovery, "no", Decoded through normalizing flows, Missing modalities]
