inline auto ${ name }([[maybe_unused]] const Row<${ form.input_count }>& x) {
    return Row<${ form.output_count }>{ {% for column in form.columns %}x[${ column }], {% endfor %}};
}
