// ROOT 6.40 picks an exact or a rough tanh by a flag that it never sets. This reaches it, and sets it.
#include "TMVA/MethodANNBase.h"
#include "TMVA/MethodCategory.h"
#include "TMVA/TActivationTanh.h"
struct Network : TMVA::MethodANNBase { static constexpr auto activation = &Network::fActivation; };
struct Categories : TMVA::MethodCategory { static constexpr auto methods = &Categories::fMethods; };
void use_exact_tanh(TMVA::IMethod* method) {
    if (auto network = dynamic_cast<TMVA::MethodANNBase*>(method))
        if (auto tanh = dynamic_cast<TMVA::TActivationTanh*>(network->*Network::activation)) tanh->SetSlow();
    if (auto categories = dynamic_cast<TMVA::MethodCategory*>(method))
        for (auto part : categories->*Categories::methods) use_exact_tanh(part);
}
