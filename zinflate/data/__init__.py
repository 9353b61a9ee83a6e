"""From files to tables, and from columns to arrays."""
