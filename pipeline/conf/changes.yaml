# What releases have withdrawn or corrected, oldest first, for `reprolm upgrade`. Only append.
#   {key: KEY, old: VALUE, why: TEXT}   KEY has a new default. Older runs had, or implied, VALUE.
#   {key: KEY, old: VALUE, new: VALUE, why: TEXT}   Only the project's own params.yaml has changed.
#   {stage: NAME, why: TEXT}            What older code made in this stage is wrong.
# With `only_with: OTHER`, an entry holds only in a workspace where the key OTHER is set.
changes:
  - {key: filter.mask, old: [], why: Unmasked keys and e-mail addresses reach the model.}
  - key: pretrain.drop_last
    old: true
    only_with: pretrain.epochs
    why: &epoch An epoch left out the rows that did not fill a batch.
  - {key: sft.drop_last, old: true, only_with: sft.epochs, why: *epoch}
  - {key: align.drop_last, old: true, only_with: align.epochs, why: *epoch}
  - stage: download
    why: Web pages, crawls, files in UTF-16, JSON or tables under other names, and `where` or `exclude` in another letter case may have been misread.
  - stage: download_protected
    why: The first row of a table with no header was not protected.
  - stage: download_sft
    why: &records Parquet records gained nulls, and rows lost their `license_column`.
  - {stage: download_align, why: *records}
  - stage: filter
    why: Protected passages under 13 words were not looked for, and code that differs in operators counted as duplicates.
  - stage: tokenize
    only_with: pretokenized
    why: Pretokenized sources were not masked, protected or removed from.
  - stage: chat
    only_with: sft.sources
    why: &chats Masks and licences were not applied, unknown keys were ignored, and validation could repeat training.
  - {stage: pairs, only_with: align.sources, why: *chats}
  - stage: eval
    why: Tasks were not checked for overlap with the training data, and samples were not masked.
  - {key: model.tied, old: true, new: false, why: &sooner The default recipe learns sooner so.}
  - {key: pretrain.zero_init, old: false, new: true, why: *sooner}
  - {key: pretrain.base_width, old: null, new: 256, why: *sooner}
  - {key: pretrain.betas, old: [0.9, 0.95], new: [0.8, 0.95], why: *sooner}
  - key: sft.keep_best
    old: false
    only_with: sft.sources
    why: &best The last step was passed on, even where an earlier one validated better.
  - {key: align.keep_best, old: false, only_with: align.sources, why: *best}
  - key: sft.val_every
    old: 1000
    only_with: sft.sources
    why: &rarely keep_best chooses among validated steps, and a short run had only its last.
  - {key: align.val_every, old: 1000, only_with: align.sources, why: *rarely}
  - {key: eval.draft_tokens, old: 4, why: The fastest length is now measured.}
