"""BigDL's Hadoop SequenceFiles."""
