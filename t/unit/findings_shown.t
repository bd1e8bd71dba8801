use v5.26;
use warnings;
use experimental 'signatures';

use FindBin;
use lib "$FindBin::Bin/../lib";

use MasterHA::Check::Remedies;
use MasterHA::Config;
use MasterHA::Decision::Finding qw(finding);
use MasterHA::Node::Shell       qw(shell_line);
use MasterHA::Report::Findings;
use MasterHA::Report::Paste qw(rejoin_line);
use Test::Files             qw(checkout read_file run_program write_file);
use Test::More;
use Test::Snapshots qw(master replica topology);

my $topology = topology(
    master(1),
    replica(2),
    replica(
        3,
        name      => "it's",
        variables => { tx_read_only => 'ON' },
        config    => { ssh_port     => 2222, ssh_user => 'dba' }
    )
);
my ( $db1, $db2, $db3 ) = my @configs = map { $_->config } @{ $topology->snapshots };
my $remedies = MasterHA::Check::Remedies->new(
    config   => MasterHA::Config->new( path => '/etc/a.cnf', _servers => \@configs, _binlog_servers => [] ),
    topology => $topology
);

sub shown (@findings) {
    return MasterHA::Report::Findings->new( findings => \@findings, remedies => $remedies )->text =~ s/\AFindings\n//r;
}

sub no_ssh ($config) {
    my ( $label, $ip, $port ) = map { $config->$_ } qw(label ip ssh_port);
    return finding(
        error => 'no_ssh',
        $config, "No login to $label at $ip port $port: Permission denied (publickey)", 'Fix it'
    );
}

is shown(), "  None.\n", 'no findings';

is shown( finding( note => 'other', undef, "a\e[2Jb", 'Look' ), map { no_ssh($_) } $db2, $db3 ),
    <<~"END", 'one trouble on two hosts';
    \x20 error    db2, db3: No login to HOST at HOST port PORT: Permission denied (publickey)
               Fix it.
                 # on this host
                 ls ~/.ssh/id_*.pub || ssh-keygen -t ed25519 -N '' -f ~/.ssh/id_ed25519
                 ssh-copy-id ${\ $db2->ssh_user }\@10.0.0.2
                 ssh-copy-id -p 2222 dba\@10.0.0.3

      note     a [2Jb
               Look.
    END

is shown( map { finding( error => 'receiver_stopped', $_->[0], $_->[1], 'Start it' ) } [ $db2, 'one cause' ],
    [ $db3, 'another' ] ),
    <<~'END' =~ s/^/  /mgr,
    error    db2: one cause
             db3: another
             Start it.
               -- in mysql on db2
               START REPLICA IO_THREAD FOR CHANNEL '';
               -- in mysql on db3
               START REPLICA IO_THREAD FOR CHANNEL 'it''s';
    END
    'causes that differ are all shown';

is shown(
    map { finding( error => 'missing_privileges', $_, 'it lacks X', 'Run GRANT X; there', commands => ['GRANT X;'] ) }
        @configs ), <<~'END' =~ s/^/  /mgr,
    error    db1, db2, db3: it lacks X
             Run this there.
               -- in mysql on db1
               GRANT X;
    END
    'a GRANT is shown once, for the master';

like shown( finding( error => 'not_a_replica', $db3, 'x', 'y' ) ),
    qr{^ +masterha_rejoin --host=db3 --port=3306 --conf=/etc/a.cnf$}m,
    'our commands are complete';

is shown( map { finding( $_->[0], 'x', $_->[1], $_->[1]->ip . ':3306 is off', $_->[2] ) } [ warning => $db1, 'Wait' ],
    [ error => $db2, 'Act' ] ),
    <<~'END' =~ s/^/  /mgr, 'a milder one of the same kind is marked';
    error    db2, db1 (warning): HOST:3306 is off
             db2: Act.
             db1: Wait.
    END

# Each row of the table, since nothing else checks a method's arguments.
for my $table ( read_file( checkout('lib/MasterHA/Check/Remedies.pm') ) =~ /^my %REMEDY = (.*?)^[)];/ms ) {
    my @codes = ( $table =~ /^    (\w+) +=>/mg, map { split q{ } } $table =~ /[}]\s+qw[(](.*?)[)]/g );
    my @bare  = grep { !$remedies->steps( finding( error => $_, $db3, 'x', 'y', commands => ['z'] ) ) } @codes;
    is "@bare", q{}, 'there is something to paste for ' . @codes . ' findings';
}

my @words  = ( q{a'b}, 'a b', '$(echo x)', '*', q{}, '~' );
my $spaced = MasterHA::Config->load(
    conf        => write_file( 'my app.cnf', "[server1]\nhostname=db1\n" ),
    global_conf => write_file( 'none.cnf',   q{} )
);
is rejoin_line( $spaced, db1 => 3306 ), q{masterha_rejoin '--conf=} . $spaced->path . q{' --host=db1 --port=3306},
    'a path with a blank stays one word';
is run_program( q{}, 'sh', '-c', shell_line( 'printf', '<%s>', @words ) )->{out}, join( q{}, map { "<$_>" } @words ),
    'words stay words';

done_testing;
