"""Things to look at: tables, contact sheets and the HTML report."""
