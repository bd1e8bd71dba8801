#!/usr/bin/env perl
use v5.26;
use warnings;

use FindBin;
use lib "$FindBin::Bin/../lib";
use MasterHA::Error qw(attempt error_cause error_code error_kind error_text fail_on);
use MasterHA::Report::Log;
use Test::Files qw(read_file scratch);
use Test::More;

my $error = attempt { fail_on( 'db1', 'it is gone', kind => 'unreachable', code => 'no_login' ) };
is_deeply [ $error->server, error_text($error), error_cause($error), error_kind($error), error_code($error) ],
    [ 'db1', 'db1: it is gone', 'it is gone', 'unreachable', 'no_login' ], 'an error keeps its parts apart';
is_deeply [ error_cause($_), error_code($_) ], [ 'db1: no', q{} ], 'other errors have neither server nor code'
    for "db1: no\n", attempt { MasterHA::Error::fail('db1: no') };

my $bug = sub { MasterHA::Error->no_such_method };
MasterHA::Error->log_bugs_to( MasterHA::Report::Log->new( file => scratch('log') ) );
{
    delete local $ENV{MASTERHA_FATAL_BUGS};
    like attempt { $bug->() }, qr/no_such_method/, 'a bug is returned like any error' for 1 .. 2;
    attempt      { die "cannot write the file\n" };
    attempt      { MasterHA::Error::fail('A syntax error at x line 1.') };
    like read_file( scratch('log') ), qr/\A.*a bug in MasterHA.*no_such_method.* at \S*error[.]t line \d+[.]\n\z/,
        'it alone is logged, once, with its place';
}

my $log = MasterHA::Report::Log->new( file => scratch('efforts') );
MasterHA::Error::best_effort { die "no room\n" } $log;
MasterHA::Error::best_effort { die "no route\n" } $log, 'warning';
MasterHA::Error::best_effort { 1 } $log;
like read_file( scratch('efforts') ), qr/\A.*\[error\].*no room\n.*\[warning\].*no route\n\z/,
    'a best effort logs its failure, and goes on';

is_deeply [ MasterHA::Error::or_undef( sub { 0 } ), MasterHA::Error::or_undef( sub { die "no\n" } ) ], [ 0, undef ],
    'a value that one can do without';

my @done;
my $clean_up = sub {
    eval { die "swallowed\n" };
    push @done, 'clean';
};
is MasterHA::Error::ensure( sub { push @done, 'work'; 0 }, $clean_up ), 0, 'ensure returns a false value too';
is attempt {
    MasterHA::Error::ensure( sub { die "no\n" }, $clean_up )
}, "no\n", 'and keeps the error of its block';
is "@done", 'work clean clean', 'after the clean-up';

local $ENV{MASTERHA_FATAL_BUGS} = 1;
my $has_survived = eval {
    attempt { $bug->() };
    1;
};
ok !$has_survived, 'in tests a bug is fatal';
is attempt { die "cannot write the file\n" }, "cannot write the file\n", 'and a failure is not';

{
    local @INC = sub (@) { \'BEGIN { MasterHA::Error::fail( "Got signal TERM", kind => "signal" ) }' };
    eval { require Interrupted };
    is_deeply [ MasterHA::Error::error_kind($@), MasterHA::Error::error_text($@) ], [ signal => 'Got signal TERM' ],
        'a stop signal while a module is loaded is no bug';
    is MasterHA::Error::error_exit_code($@), 1, 'and has an exit code';

    require Sub::Quote;
    eval { Sub::Quote::quote_sub('BEGIN { MasterHA::Error::fail( "Got signal TERM", kind => "signal" ) }')->() };
    is_deeply [ MasterHA::Error::error_kind($@), MasterHA::Error::error_text($@) ], [ signal => 'Got signal TERM' ],
        'nor while Moo compiles a method';
    is MasterHA::Error::error_text("Eval went very, very wrong:\n\n56: 1;\n\nGot signal TERM at Moo.pm line 161.\n"),
        'Got signal TERM', 'also outside a BEGIN block';
}

done_testing;
