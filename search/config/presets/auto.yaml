# Any corpus, on any hardware. Add data.corpus and data.language, and data.treebank for a tagger.
minutes: 60
