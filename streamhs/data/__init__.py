"""Where rows come from: stores, arrays, files and the synthetic oracle."""
