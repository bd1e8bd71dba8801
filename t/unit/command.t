#!/usr/bin/env perl
use v5.26;
use warnings;

use FindBin;
use lib map { "$FindBin::Bin/../../$_" } qw(lib node/lib t/lib);
use Test::More;

use MasterHA::Command::Options;
use Test::Files qw(checkout scratch write_file read_file run_program run_command);

sub parsed {
    my @words = @_;
    return MasterHA::Command::Options->new(
        flags => {
            'interactive=i'                 => 1,
            'skip_ssh_check|skip_check_ssh' => 0,
            skip_lock                       => 0,
            'dead_host=s'                   => undef,
            'witness=s@'                    => []
        },
        new_flags => { dry_run => 0, 'deadline=f' => 2 },
    )->parse(@words);
}

subtest 'options' => sub {
    for (
        [ interactive    => 0,         qw(-INTER 0) ],
        [ interactive    => 3,         qw(--interactive=2 --i=3) ],
        [ skip_ssh_check => 1,         qw(--skip_c) ],
        [ dead_host      => 'a=b',     qw(--dead=a=b) ],
        [ dead_host      => '-x',      qw(-d -x) ],
        [ deadline       => 0.5,       qw(--deadl .5) ],
        [ dry_run        => 1,         qw(--dry-run) ],
        [ witness        => [qw(a b)], qw(-w a -w b) ],
        )
    {
        my ( $name, $value, @words ) = @$_;
        my $options = parsed(@words);
        is_deeply [ $options->value($name), $options->is_given($name), $options->problems, $options->errors ],
            [ $value, 1, [], [] ], "@words";
    }
    for (
        [ problems => 'Unknown options: --skip-lock (did you mean --skip_lock?)',          qw(--skip-lock) ],
        [ problems => '--skip is ambiguous: it could be --skip_lock or --skip_ssh_check.', qw(--skip) ],
        [ problems => '--interactive needs a whole number.',                               qw(--interactive=no) ],
        [ problems => '--skip_lock takes no value.',                                       qw(--skip_lock=0) ],
        [ problems => 'Unknown options: --password',                                       qw(--password hunter2) ],
        [ errors   => 'Unknown options: --dryrun (did you mean --dry_run?)',               qw(--dryrun) ],
        [ errors   => '--dry_run takes no value.',                                         qw(--dry_run=1) ],
        )
    {
        my ( $list, $message, @words ) = @$_;
        my $options = parsed(@words);
        is_deeply [ $options->$list, map { $options->value($_) } qw(interactive skip_lock dry_run) ],
            [ [$message], 1, 0, 0 ], "@words";
    }
};

my $script = write_file( 'masterha_try', <<'PERL' );
package Try;
use MasterHA::Class;
use MasterHA::Command::Prompt;
use MasterHA::Error qw(fail);
extends 'MasterHA::Command';
sub flags ($self) { return { $self->config_flags, 'do=s' => '0', strict => 0 } }
sub unknown_flags ($self) { return $self->flag('strict') ? 'refuse' : 'warn' }
sub run ($self) { return eval( $self->flag('do') ) // die $@ }
exit Try->main(@ARGV);
PERL
my $global = write_file( 'empty.cnf', '' );

sub try_command {
    my ( $input, @arguments ) = @_;
    return run_program( $input, $^X, ( map { '-I' . checkout($_) } qw(lib node/lib) ),
        $script, "--global_conf=$global", @arguments );
}

subtest 'exit codes and the log' => sub {
    my $log  = scratch('new/manager.log');
    my $conf = write_file( 'app.cnf',
        "[server default]\nmanager_log=$log\npassword=s3cret!\nno_master=1\n[server1]\nhostname=127.0.0.1\n" );
    my $run = try_command( '', "--conf=$conf", '--wrkdir=/x',
        '--do=fail( $self->config->first->password, exit_code => 10 )' );
    is $run->{exit}, 10, q{an error's exit code};
    like $run->{err}, qr/\A.*did you mean --workdir.*\nxxx\n\z/, 'stderr has the warning and the cause';
    like read_file($log),
        qr/\[warning\] Unknown options.*\n.*\[warning\] .*no_master has no effect.*\n.*\[error\].* xxx\n\z/,
        'the log too';

    write_file( $conf, "[server1]\nhost=x\n" );
    is try_command( '', "--conf=$conf", "--log_output=$log", '--do=$self->config' )->{exit}, 1, 'a broken config';
    like read_file($log), qr/\[error\].*line 2: Unknown parameter 'host'/, 'reaches --log_output';

    $run = try_command( '', '--do=$self->config' );
    like "$run->{exit} $run->{err}", qr/\A1 --conf=FILE is required/, 'no --conf';
    $run = try_command( '', '--strict', 'stray' );
    like "$run->{exit} $run->{err}", qr/\A1 Unknown options: stray/, 'a command that refuses';
    $run = try_command( '', '--do=die "bug\n"' );
    like "$run->{exit} $run->{err}", qr/\A1 .*\[error\].* bug$/, 'any other death';
};

subtest 'prompts' => sub {
    my $run = try_command( "Yes\nok\n\n db2\r\nleft for a hook\n", '--do', <<~'PERL' );
        my $p = 'MasterHA::Command::Prompt';
        my @answers = ( $p->confirm('A?'), $p->confirm('B?'), $p->confirm_unless_declined('C?'), $p->ask('D: ') );
        system 'cat';
        say join ',', @answers, $p->confirm('E?'), $p->confirm_unless_declined('F?');
        0
        PERL
    is $run->{out},
        "A? (yes/NO): \nB? (yes/NO): \nC? (YES/no): \nD: \nleft for a hook\nE? (yes/NO): \nF? (YES/no): \n1,0,1,db2,0,0\n",
        'piped answers are taken one by one, and the end of input declines';
};

is try_command( '', '--do', <<~'PERL' )->{out}, "child 15\nTERM\n", 'stop signals: not under nohup, and not in a child';
    $SIG{HUP} = 'IGNORE';
    $self->on_stop_signal( sub ($name) { say $name } );
    my $pid = fork || do { kill TERM => $$; sleep 30; exit };
    waitpid $pid, 0;
    say "child $?";
    kill $_ => $$ for qw(HUP TERM);
    0
    PERL

for my $name (qw(masterha_check_status masterha_stop masterha_conf_host)) {
    my $run = run_command( $name, '--help' );
    like "$run->{exit} $run->{out}", qr/\A0 NAME\s+$name .*EXAMPLES.*RISKS.*EXIT CODES/s, "$name --help";
}
is run_command( 'masterha_stop', '-v' )->{out}, "masterha_stop version 1.1.\n", '--version';

subtest 'the place in the source' => sub {
    my @flags = ( '--conf=' . scratch('none.cnf'), "--global_conf=$global" );
    like run_command( 'masterha_rejoin', @flags, '--host=db1' )->{err}, qr/ - \[error\] .*none[.]cnf/,
        'is left out by a command that MHA does not have';
    like run_command( 'masterha_manager', @flags )->{err}, qr/ - \[error\]\[\S+[.]pm, ln\d+\] .*none[.]cnf/,
        'and kept by one that it has';
    run_command( 'masterha_rejoin', @flags, '--host=db1', '--log_output=' . scratch('rejoin.log') );
    like read_file( scratch('rejoin.log') ), qr/\[error\]\[\S+[.]pm, ln\d+\]/, 'and in a log file';
};

done_testing;
