// Scores the rows of the file "inputs", whose event ids are in "ids", into "scores".
#include <fstream>

#include "${ header }"

int main() {
    std::ifstream inputs("inputs", std::ios::binary), ids("ids", std::ios::binary);
    std::ofstream scores("scores", std::ios::binary);
    float x[${ model.variables|length }];
    std::int64_t id;
    while (inputs.read(reinterpret_cast<char*>(x), sizeof x) && ids.read(reinterpret_cast<char*>(&id), sizeof id)) {
        const auto score = ${ namespace }::score_array(x${ ", id" if model.input_spec.folds else "" });
        scores.write(reinterpret_cast<const char*>(&score), sizeof score);
    }
}
