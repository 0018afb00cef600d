inline const double* ${ name }(const float* x) {
    std::ptrdiff_t cell = 0;
{% for axis in form.axes %}
    cell = cell * ${ axis.size } + ${ axis|define }(x);
{% endfor %}
    return ${ form.log_probability|data } + cell * ${ form.log_probability.shape[1] };
}
