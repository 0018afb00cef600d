// Writes the responses of fold0.xml, fold1.xml and so on to the rows of the file "inputs".
// The file "setup" holds the task, the number of folds and the variables.
#include <fstream>
#include <string>
#include <vector>

#include "TMVA/Reader.h"

void check() {
    std::ifstream setup("setup");
    std::string task;
    int folds = 0;
    setup >> task >> folds;
    std::vector<std::string> variables;
    for (std::string variable; setup >> variable;) variables.push_back(variable);

    TMVA::Reader reader("Silent");
    std::ofstream responses("responses", std::ios::binary);
    const auto write = [&](double value) { responses.write(reinterpret_cast<const char*>(&value), sizeof value); };
    std::vector<float> x(variables.size());
    for (std::size_t i = 0; i < x.size(); ++i) reader.AddVariable(variables[i].c_str(), &x[i]);
    for (int fold = 0; fold < folds; ++fold) {
        const TString name = TString::Format("fold%d", fold);
        reader.BookMVA(name, name + ".xml");
        std::ifstream inputs("inputs", std::ios::binary);
        while (inputs.read(reinterpret_cast<char*>(x.data()), x.size() * sizeof(float))) {
            if (task == "binary") write(reader.EvaluateMVA(name));
            if (task == "multiclass") for (float value : reader.EvaluateMulticlass(name)) write(value);
            if (task == "regression") for (float value : reader.EvaluateRegression(name)) write(value);
        }
    }
}
