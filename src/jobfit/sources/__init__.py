"""Where rows come from: sheets, workbooks, sweeps and command files."""
