"""Timeline Followback: from daily calendars to one row for each subject and period."""
