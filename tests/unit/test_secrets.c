#include <stdlib.h>

#include "base/secrets.h"
#include "unit.h"

static void expect(const char *text, const char *wanted)
{
    tkn_text once = {0}, twice = {0};
    tkn_text_add_masked(&once, text);
    assert_string_equal(tkn_text_get(&once), wanted);
    tkn_text_add_masked(&twice, wanted);
    assert_string_equal(tkn_text_get(&twice), wanted);
    tkn_text_free(&once);
    tkn_text_free(&twice);
}

static void secrets_are_masked(void **state)
{
    static const char *const cases[][2] = {
        {"t.py --hf_token abc --lr 1", "t.py --hf_token *** --lr 1"},
        {"--api-key=abc -x", "--api-key=*** -x"},
        {"--apiKey abc", "--apiKey ***"},
        {"--token abc", "--token ***"},
        {"+wandb.key=abc model=gpt", "+wandb.key=*** model=gpt"},
        {"HF_TOKEN=abc PGPASSWORD=1234 cmd", "HF_TOKEN=*** PGPASSWORD=*** cmd"},
        {"export AWS_SECRET_ACCESS_KEY=\"a b\"; x", "export AWS_SECRET_ACCESS_KEY=\"***\"; x"},
        {"--password 'it'\\''s mine' -x", "--password '***' -x"},
        {"a '--password=a b;c' -x", "a '--password=***' -x"},
        {"sh -c 'HF_TOKEN=abc python t.py'", "sh -c 'HF_TOKEN=*** python t.py'"},
        {"sh -c 't --secret '\\''a b'\\'' -x'", "sh -c 't --secret '\\''***'\\'' -x'"},
        {"['t.py', '--hf-token', 'abc']", "['t.py', '--hf-token', '***']"},
        {"postgres://me:p@ss@db:5432/x", "postgres://me:***@db:5432/x"},
        {"https://0a1b2c3d4e5f6a7b8c9d@host/r.git", "https://***@host/r.git"},
        {"https://host/x?a=1&access_token=abc&b=2", "https://host/x?a=1&access_token=***&b=2"},
        {"-H 'Authorization: Bearer abc' u", "-H 'Authorization: Bearer ***' u"},
        {"-H \"X-Api-Key: abc\" u", "-H \"X-Api-Key: ***\" u"},
        {"docker login -u me -p abc; ssh -p 22", "docker login -u me -p ***; ssh -p 22"},
        {"sshpass -p 'a b' ssh -p 22", "sshpass -p '***' ssh -p 22"},
        {"mysql -u me -pabc db", "mysql -u me -p*** db"},
        {"https://host/x?sv=1&sig=abc&b=2", "https://host/x?sv=1&sig=***&b=2"},
        {"https://abcdefghijklmnopqrstuv@host/r.git", "https://***@host/r.git"},
        {"PWD=/tmp t 'Server=db;Pwd=abc;'", "PWD=/tmp t 'Server=db;Pwd=***;'"},
        {"aws configure set aws_session_token abcdef", "aws configure set aws_session_token ***"},
        {"curl -u me:abc u", "curl -u me:*** u"},
        {"'{\"api_key\": \"a\\\"b\", \"n\": 1}'", "'{\"api_key\": \"***\", \"n\": 1}'"},
        {"\"{\\\"password\\\":\\\"abc\\\"}\"", "\"{\\\"password\\\":\\\"***\\\"}\""},
        {"x hf_"
         "abcdefghijklmnopqrstuvwxyzABCDEFGH y",
         "x *** y"},
        {"--x=sk-"
         "proj-abcdefghijklmnopqrstuvwxyz",
         "--x=***"},
        {"--key 0a1b2c3d4e5f6a7b8c9d", "--key ***"},
        {"--token abcdefgh --also abcdefgh", "--token *** --also ***"},
    };
    for (size_t i = 0; i < TKN_COUNT(cases); i++)
        expect(cases[i][0], cases[i][1]);
}

static void ordinary_settings_stay(void **state)
{
    static const char *const cases[] = {
        "--max_tokens 128 --tokenizer gpt2 --eos_token '</s>' --pad_token PAD",
        "--num_key_value_heads 8 --sort-key time --key name --text_key content --pass forward",
        "--use_auth_token --fp16 --token true --max-new-token 5 --pad_token_id 0",
        "--secret_dim 32 --sig 0.5 srun -w login -p gpu docker run -p 80:80 mysql -p db",
        "sshpass -e ssh -p 22",
        "set password before use, set HF_TOKEN to it, and set pad_token manually",
        "--password-file /run/secrets/db --token_path t.txt",
        "TOKENIZERS_PARALLELISM=false HF_TOKEN=$HF_TOKEN cmd --token \"${TOKEN}\"",
        "ssh://git@host:22/r.git http://host:80/a@b docker run -u 1000:1000",
        "token=17 token: hello aten::embedding, seq = 3 task-classification-of-long-documents",
        "XlaPass:#name=fusion1,module=jit2f3,program_id=4a5b6c7#",
        "void at::native::sort_by_key<Key=float, 128>(Token::Kind) --token",
    };
    for (size_t i = 0; i < TKN_COUNT(cases); i++)
        expect(cases[i], cases[i]);
}

static void a_variable_is_masked_wherever_it_appears(void **state)
{
    setenv("MY_API_KEY", "open sesame", true);
    setenv("MY_DATABASE", "mysql://me:swordfish@db", true);
    setenv("EOS_TOKEN", "endoftext", true);
    expect("say open sesame, swordfish and endoftext", "say ***, *** and endoftext");
}

static void names_stay_apart(void **state)
{
    tkn_secrets secrets = {0};
    tkn_text a = {0}, b = {0};
    assert_true(tkn_secrets_mask_name(&secrets, "api_key", "first", &a));
    assert_true(tkn_secrets_mask_name(&secrets, "api_key", "second", &b));
    assert_string_not_equal(a.data, b.data);
    assert_false(tkn_secrets_mask_name(&secrets, "api_key", a.data, &b));
    tkn_text_free(&a);
    tkn_text_free(&b);
    tkn_secrets_free(&secrets);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(secrets_are_masked),
        cmocka_unit_test(ordinary_settings_stay),
        cmocka_unit_test(a_variable_is_masked_wherever_it_appears),
        cmocka_unit_test(names_stay_apart),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
