#!/usr/bin/env perl
use v5.26;
use warnings;
use FindBin;
use lib map { "$FindBin::Bin/../../$_" } qw(lib node/lib t/lib);

use Digest::MD5 qw(md5_hex);
use Fcntl       qw(F_SETFD);
use File::Temp  qw(tempdir);
use JSON::PP;
use POSIX ();
use Test::More;

use MasterHA::Error qw(error_kind);
use MasterHA::Host;
use MasterHA::Host::SshOptions qw(faster_cipher login_options);
use MasterHA::Node::Clock      qw(wait_until);
use MasterHA::Node::Frame      qw(encode decode);
use MasterHA::Node::Process    qw(process_identity process_status is_running);
use Test::FakeSsh              qw(fake_ssh ssh_config);

my $root = "$FindBin::Bin/../..";
my $ssh  = fake_ssh();
my $dir  = tempdir( CLEANUP => 1 );
local $ENV{PATH} = "$ssh:$ENV{PATH}";

# The real session loop, with requests that do what each test needs.
open my $script, '>', "$dir/node" or die $!;
print {$script} <<'PERL';
use Digest::MD5;
use MasterHA::Node::Session;
my %requests = (
    echo     => sub { print "stray output\n"; $_[0] },
    about    => sub { +{ pid => $$, group => getpgrp, files => [ map { readlink } glob "/proc/$$/fd/*" ] } },
    refuse   => sub { die "no space left\n" },
    complain => sub { warn "Odd at MasterHA/Node/Odd.pm line 7.\n"; {} },
    hang     => sub { sleep 60 },
    quit     => sub { print STDERR "out of memory\n"; exit 1 },
    download => sub { $_[1]->send_data( pack 'N*', $_ .. $_ + 99_999 ) for 1 .. 20; {} },
    slow     => sub { for ( 1 .. 15 ) { select undef, undef, undef, 0.1; $_[1]->progress( { step => $_ } ) } {} },
    trickle  => sub { $_[1]->send_bytes( pack 'a N N', 'R', 1, 1000 ); $_[1]->send_bytes('x'), select undef, undef, undef, 0.05 for 1 .. 999 },
    garble   => sub { $_[1]->send_bytes("You have new mail.\n"); {} },
    upload   => sub { my $md5 = Digest::MD5->new; while ( defined( my $d = $_[1]->read_data ) ) { $md5->add($d) } +{ md5 => $md5->hexdigest } },
);
exit MasterHA::Node::Session::serve( sub { $requests{ $_[0] } } );
PERL
close $script or die $!;

sub host {
    my (%settings) = @_;
    return MasterHA::Host->new( config => ssh_config(%settings) );
}

sub test_host { return host( node_command => "perl -I$root/node/lib $dir/node" ) }

sub fails {
    my ( $code, $kind, $message, $name ) = @_;
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    my $error = eval { $code->(); 'no error' } // $@;
    return like error_kind($error) . ": $error", qr/\A$kind: .*$message/s, $name;
}

sub in_child {
    my ($code) = @_;
    my $pid = fork // die $!;
    POSIX::_exit( eval { $code->() } ? 0 : 1 ) if !$pid;
    waitpid $pid, 0;
    return $? == 0;
}

subtest 'values travel unchanged' => sub {
    my $value =
        { bytes => join( '', map { chr } 0 .. 255 ), "k\xe9y" => [ undef, '', '007', '1', 1, -2.5, 2**40, {}, [] ] };
    my $json = JSON::PP->new->canonical->ascii;
    my $copy = decode( encode($value) );
    is $json->encode($copy), $json->encode($value), 'numbers as numbers, strings as strings';
    ok !utf8::is_utf8( $copy->{bytes} ), 'and as bytes';
    is_deeply test_host()->call( echo => $value ), $value, 'through a session, whatever a request prints';
};

subtest "the manager's copy of the node" => sub {
    local $ENV{FAKE_SSH_BEFORE} = 'yes "Welcome to db1" | head -20000; printf no-newline; echo warning >&2';
    local $ENV{PERL_UNICODE}    = 'SD';
    local $ENV{PERL5LIB}        = '';
    for my $shell ( grep { -x } map { "/bin/$_" } qw(sh bash csh tcsh fish zsh) ) {
        local $ENV{FAKE_SSH_SHELL} = $shell;
        is host()->call('hello')->{version}, $MasterHA::Node::VERSION, "runs after a noisy $shell";
    }
    my $host = host();
    is_deeply $host->call('preload'), {}, 'every group of requests loads from memory';
    fails sub { $host->call('nonsense') }, node => '"nonsense" failed on db1.example: .*no such request', 'a bad name';
    is host( node_command => "perl $root/node/bin/masterha_node" )->call('hello')->{uid}, $>, 'or an installed one';
};

subtest 'several requests at once' => sub {
    my $host    = test_host();
    my @pending = map { $host->ask( echo => { n => $_ } ) } 1 .. 3;
    $host->ask('download');
    my $refused = $host->ask('refuse');
    is $host->call( echo => { n => 4 } )->{n}, 4, 'an abandoned stream confuses nothing';
    is_deeply [ map { $_->is_ready && $_->result->{n} } reverse @pending ], [ 3, 2, 1 ], 'each has its own answer';
    fails sub { $refused->result }, node => 'no space left', 'or error';

    ok !$host->ask('hang')->is_ready, 'is_ready does not wait';
};

subtest 'streams' => sub {
    my $host  = test_host();
    my $bytes = join '', map { pack 'N*', $_ .. $_ + 99_999 } 1 .. 20;
    open my $file, '+>:raw', "$dir/stream" or die $!;
    $host->call( download => {}, into => $file );
    is -s "$dir/stream", length $bytes, 'a download is on disk when the call returns';
    seek $file, 0, 0;
    is $host->call( upload => {}, from => $file )->{md5}, md5_hex($bytes), 'and goes back up unchanged';

    my $pid = $host->call('about')->{pid};
    seek $file, 0, 0;
    fails sub { $host->call( refuse => {}, from => $file ) },
        node => 'no space',
        'an upload that the node refuses';
    open my $unreadable, '<', $dir or die $!;
    fails sub { $host->call( upload => {}, from => $unreadable ) },
        disk => 'Is a directory',
        'one that we cannot read';
    is $host->call('about')->{pid}, $pid, 'both leave the session usable';

    open my $full, '>', '/dev/full' or die $!;
    fails sub { $host->call( download => {}, into => $full ) },
        disk => 'No space left',
        'a full disk here';
    ok !$host->is_open, 'closes it';
    ok close($full),    'and leaves nothing unwritten for Perl to warn of';
    is $host->call( echo => { n => 1 } )->{n}, 1, 'and the next call logs in again';
};

subtest 'deadlines and broken sessions' => sub {
    my $host = test_host();
    my @steps;
    $host->call( slow => {}, timeout => 1, on_progress => sub { push @steps, $_[0]{step} } );
    is_deeply \@steps, [ 1 .. 15 ], 'progress renews the time-out';

    for my $name (qw(hang trickle)) {
        my $node = process_identity( $host->call('about')->{pid} );
        fails sub { $host->call( $name, {}, timeout => 0.2 ) },
            timeout => qq{answer "$name" within 0.2 s},
            $name;
        ok !$host->is_open && wait_until( 10, sub { !is_running($node) } ), 'ends the session';
    }
    fails sub { $host->call('quit') },   unreachable => 'Lost the SSH session .*out of memory', 'a node that dies';
    fails sub { $host->call('garble') }, unreachable => 'something else is writing',            'foreign output';

    kill KILL => $host->call('about')->{pid};
    ok wait_until( 10, sub { !$host->is_open } ), 'a dead session is noticed between requests';
};

subtest 'failed logins' => sub {
    local $ENV{FAKE_SSH_BEFORE} = 'echo "Permission denied (publickey)." >&2; exit 255';
    my $pending = host()->ask('hello');
    ok wait_until( 10, sub { $pending->is_ready } ), 'a failure is ready';
    fails sub { $pending->result }, unreachable => 'db1.example as dba@.*: Permission denied', "with ssh's words";

    local $ENV{FAKE_SSH_BEFORE} = 'echo "This account is currently not available."; exit 1';
    fails sub { host()->call('hello') }, unreachable => 'account is currently not', "or the shell's";

    local $ENV{FAKE_SSH_BEFORE} = 'while echo .; do sleep 0.05; done';
    fails sub { host( ssh_connection_timeout => 0.3 )->call('hello') },
        unreachable => 'no login within 0.3 s',
        'endless noise is no login';

    local $ENV{PATH} = $dir;
    fails sub { host()->call('hello') }, unreachable => 'cannot run ssh', 'no ssh';
};

subtest q{Perl's warnings about the node} => sub {
    local $ENV{MASTERHA_FATAL_BUGS} = 0;
    my ( $host, $said ) = ( test_host(), q{} );
    local $SIG{__WARN__} = sub { $said .= $_[0] };
    $host->call('echo');
    is $said, q{}, 'other output is no bug';
    $host->call($_) for qw(complain echo);
    like $said, qr{bug in MasterHA.*Odd at MasterHA/Node/Odd[.]pm line 7}, 'a warning is reported';
};

subtest 'the ssh child' => sub {
    open my $secret, '>', "$dir/lock" or die $!;
    fcntl $secret, F_SETFD, 0;
    my $host  = test_host();
    my $about = $host->call('about');
    is_deeply [ grep { /lock/ } grep { defined } $about->{files}->@* ], [], 'inherits no descriptor';
    isnt $about->{group}, getpgrp, 'is in its own process group';

    pipe my $reader, my $writer or die $!;
    in_child( sub { my $own = test_host(); syswrite $writer, $own->call('about')->{pid} . "\n"; kill KILL => $$ } );
    my $orphan = <$reader> + 0;
    ok wait_until( 10, sub { !process_identity($orphan) } ), 'and ends when the manager is killed';
};

subtest 'forked children' => sub {
    my $host = test_host()->open;
    ok in_child( sub { $host->call( echo => { n => 1 } )->{n} == 1 && ( $host->close, 1 ) } ),
        'a child finishes the login';
    ok $host->resync, 'the parent takes the session back';
    my $pid = $host->call('about')->{pid};
    ok in_child( sub { $host->call('about')->{pid} == $pid } ), "child $_ uses the same session" for 1, 2;
    ok $host->resync && $host->call('about')->{pid} == $pid, 'and so does the parent';

    ok in_child( sub { $host->ask('download') } ), 'a child leaves in mid-request';
    ok !$host->resync,                             'which closes the session';
    isnt $host->call('about')->{pid}, $pid, 'and the next call logs in again';
    ok !$host->fresh->is_open, 'a fresh host is closed';
};

subtest 'options' => sub {
    my @options = login_options( ssh_config( ssh_options => '-i "/my keys/id" -o BatchMode=no', ssh_port => 2222 ) );
    is_deeply [ @options[ 0 .. 5 ] ], [ '-i', '/my keys/id', qw(-o BatchMode=no -o BatchMode=yes) ],
        "the user's come first";
    like "@options", qr/StrictHostKeyChecking=accept-new .* -T -p 2222 -l dba\z/, 'then ours';
    fails sub { host( ssh_options => '-i "key' )->open },
        unreachable => 'unmatched quote',
        'a bad quote';

    is_deeply [ faster_cipher("port 22\nciphers chacha20-poly1305,aes128-ctr,aes128-gcm\@x,aes256-gcm\@x\n") ],
        [ '-o', 'Ciphers=aes128-gcm@x,aes256-gcm@x,chacha20-poly1305,aes128-ctr' ], 'the fast ciphers move ahead';
    is_deeply [ faster_cipher("ciphers $_\n") ], [], "$_ is left alone"
        for 'chacha20,aes128-ctr', 'aes256-ctr,aes128-gcm';
};

done_testing;
