package messagelog

// KeepOpen sets how many segments the log keeps open, which otherwise depends on the process's limit.
func (l *Log) KeepOpen(segments int) { l.files.limit = segments }
