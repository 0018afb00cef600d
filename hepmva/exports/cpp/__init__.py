"""One C++17 header. The writer of a form is the template forms/<form>.hpp."""
