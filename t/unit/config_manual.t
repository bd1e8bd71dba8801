#!/usr/bin/env perl
use v5.26;
use warnings;

use FindBin;
use lib map { "$FindBin::Bin/../../$_" } qw(lib node/lib t/lib);
use Test::More;

use MasterHA::Config;
use MasterHA::Config::Parameters qw(parameters);
use Test::Files                  qw(checkout read_file write_file);

sub row {
    my ($parameter) = @_;
    my $default = $parameter->{default_text} // ( length $parameter->{default} ? "`$parameter->{default}`" : '' );
    my $values =
        $parameter->{choices}
        ? join ', ', map { "`$_`" } $parameter->{choices}->@*
        : $parameter->{type} =~ tr/_/ /r;
    my $name = "`$parameter->{name}`" . ( $parameter->{is_new} ? ' †' : '' );
    return "| $name | $values | $parameter->{scope} | " . $default =~
        s/\A\((.*)\)\z/$1/r . " | $parameter->{meaning} |\n";
}

my $path = checkout('docs/configuration.md');
my ($manual) = read_file($path) =~ /\A(.*^<!-- The rest is generated[^\n]*\n)/ms or die "$path has no marker";
my %seen;
for my $parameter ( parameters() ) {
    $manual .= "\n### $parameter->{group}\n\n| Parameter | Type | Scope | Default | Meaning |\n|---|---|---|---|---|\n"
        if !$seen{ $parameter->{group} }++;
    $manual .= row($parameter);
}
write_file( $path, $manual ) if "@ARGV" eq '--update';
ok read_file($path) eq $manual, 'the manual lists the parameters as they are' or diag "Run: perl $0 --update";

for my $name (qw(app1 app2)) {
    my $config = MasterHA::Config->load(
        conf        => checkout("samples/conf/$name.cnf"),
        global_conf => checkout('samples/conf/masterha_default.cnf')
    );
    is_deeply [ $config->warnings ], [], "the sample $name loads without a warning";
    ok $config->first->fence, 'and has the fence on';
}

done_testing;
