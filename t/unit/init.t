use v5.26;
use warnings;
use experimental 'signatures';

use FindBin;
use lib "$FindBin::Bin/../lib";

use Encode qw(encode);
use IO::Socket::INET;
use List::Util qw(shuffle uniq);
use MasterHA::Check::Remedies;
use MasterHA::Cluster::Discovery::Ssh qw(find_logins);
use MasterHA::Command::Init::Login;
use MasterHA::Command::Init::NextSteps;
use MasterHA::Config;
use MasterHA::Config::Draft;
use MasterHA::Decision::ReplicaAddress qw(hosts_by_replica);
use Test::Files                        qw(checkout read_file run_command run_program scratch start_program write_file);
use Test::More;
use Test::Property  qw(chance for_all pick);
use Test::Snapshots qw(topology);

my $GLOBAL = write_file( 'global.cnf', q{} );

sub draft (%defaults) {
    my %server = ( port => 3306, ssh_user => 'root', ssh_port => 22, master_binlog_dir => '/logs' );
    return MasterHA::Config::Draft->new(
        inherited => { ssh_port => 22 },
        defaults  => \%defaults,
        servers => [ +{ %server, hostname => 'db1' }, +{ %server, hostname => 'db2', port => 3307, ssh_port => 2222 } ]
    );
}

sub loaded ($path) {
    return MasterHA::Config->load( conf => $path, global_conf => $GLOBAL );
}

sub odd_text () {
    return join q{}, map {
        pick( q{"}, q{'}, q{ }, ' ; ', ';', '#', '=', '\\', 'n', 's', "\t", "\xA0", "\xC3\xA9", "\x85", "\x01", "\x1A",
            '[', "\xE2\x80\x9C" )
    } 1 .. rand 7;
}

subtest 'the config' => sub {
    my $path = scratch('new/dir/app.cnf');
    draft( user => 'mha', password => 'x' )->create($path);
    is read_file($path) =~ s/^(?:#.*)?\n//mgr, <<~'END', 'what is alike stands once';
        [server default]
        user=mha
        password=x
        master_binlog_dir=/logs
        ssh_user=root
        [server1]
        hostname=db1
        port=3306
        [server2]
        hostname=db2
        port=3307
        ssh_port=2222
        END
    is_deeply [ loaded( write_file( 'all.cnf', read_file($path) =~ s/^#(?=\w+=)//mgr ) )->warnings ], [],
        'its examples load';

    symlink scratch('victim'), scratch('link.cnf') or die $!;
    like eval { draft()->create($_); 1 } || $@, qr/File exists/, 'nothing is replaced' for $path, scratch('link.cnf');
    ok !-e scratch('victim'), 'and no link is followed';

    for_all 'any password reads back', 1000, sub () {
        my $password = odd_text();
        my $text     = eval { draft( password => $password )->text } // return "<$password> is refused";
        my $config   = loaded( write_file( 'odd.cnf', $text ) );
        return $config->first->password eq $password && !$config->warnings ? undef : "<$password> from $text";
    };
};

subtest '--defaults-file' => sub {
    my $options =
        sub ($text) { MasterHA::Command::Init::Login->new( defaults_file => write_file( 'my.cnf', $text ) )->options };
    my $other = write_file( 'other.cnf', "[client]\npassword=included\n" );
    for (
        [ "[mysqld]\nuser=mysql\n[client]\npassword = a b # why\n[mysqldump]\npassword=c\n", 'a b' ],
        [ qq{[client]\npassword="a\\"b#\\\\c" # why\n},                                      'a"b#\\c' ],
        [ "\xEF\xBB\xBF[Client]\r\npassword='\xC3\xA0'\r\n",                                 "\xC3\xA0" ],
        [ "[client]\npassword=\xC3\xA0",                                                     "\xC3\xA0" ],
        [ encode( 'UTF-16', "[client]\r\npassword=\x{E0}\r\n" ),                             "\xC3\xA0" ],
        [ "[client]\npassword=first\n!include $other\n",                                     'included' ],
        )
    {
        is_deeply $options->( $_->[0] ), { password => $_->[1] }, $_->[1];
    }

    my ($program) = grep { -x } map { "$_/my_print_defaults" } split /:/, $ENV{PATH};
    return if !$program;
    for_all "as MySQL's own reader has it", 150, sub () {
        my $text = "[client]\npassword=" . odd_text() =~ tr/\x85\xA0//dr . "\n";
        my $ours = '--password=' . $options->($text)->{password} . "\n";
        my $its  = run_program( q{}, $program, '--defaults-file=' . scratch('my.cnf'), 'client' )->{out};
        return $ours eq $its ? undef : "$text gives $ours, not $its";
    };
};

for_all 'no login goes where there is no replica', 2000, sub () {
    my $has_uuids = chance(0.3);
    my @replicas  = map { +{ server_id => $_, uuid => "u$_", host => pick(qw(a b c d)), port => pick( 1, 1, 1, 2 ) } }
        1 .. 1 + rand 4;
    my @threads = map { +{ host => $_->{host}, uuid => $has_uuids ? $_->{uuid} : undef } } @replicas;
    my @others  = chance(0.3) ? { host => 'backup' } : ();
    my @missing = splice @{ [@replicas] }, 0, 1 + rand @replicas;
    my $hosts   = hosts_by_replica(
        missing => [ map { +{ %$_{qw(server_id uuid port)} } } @missing ],
        found   => [ map { +{ uuid => $_->{uuid}, names => [ $_->{host} ] } } @replicas[ @missing .. $#replicas ] ],
        threads => [ shuffle @threads, @others ]
    );
    my %exists  = map { ( "$_->{host}:$_->{port}" => 1 ) } @replicas;
    my $is_easy = $has_uuids || !@others && uniq( map { $_->{port} } @missing ) == 1;

    for my $replica (@missing) {
        my @hosts = @{ $hosts->{ $replica->{server_id} } // [] };
        return "a stranger among @hosts" if grep              { !$exists{"$_:$replica->{port}"} } @hosts;
        return 'one is not found'        if $is_easy && !grep { $_ eq $replica->{host} } @hosts;
    }
    return undef;
};

subtest "the user's SSH config" => sub {
    plan skip_all => 'there is no ssh' if !grep { -x "$_/ssh" } split /:/, $ENV{PATH};
    my $options = '-F '
        . write_file( 'ssh_config', "Host db2\nUser root\nPort 2222\nIdentityFile /keys/two\nHost *\nUser root\n" );
    my @servers = map { +{ hostname => "db$_", ip => "127.0.0.$_", port => 1 } } 1, 2;
    is_deeply [ find_logins( { ssh_options => $options }, @servers ) ],
        [
        { ssh_user => 'root', ssh_port => 22 },
        { ssh_user => 'root', ssh_port => 2222, ssh_options => "$options -o IdentityFile=/keys/two" }
        ],
        'is taken over by name';
    is_deeply [ map { "$_->{ssh_user}:$_->{ssh_port}" }
            find_logins( { ssh_options => $options, ssh_user => 'x', ssh_port => 5 }, @servers ) ],
        [ 'x:5', 'x:5' ], 'unless a flag says otherwise';
};

subtest 'how to start the manager' => sub {
    my $servers = [ loaded( write_file( 'a.cnf', "[server1]\nhostname=db1\n" ) )->servers ];
    mkdir scratch('units');
    write_file( "units/masterha-manager$_.service", q{} ) for q{}, '@';
    for (
        [ '/etc/masterha/app1.cnf',        'units', qr/\Asystemctl enable --now masterha-manager\@app1\z/ ],
        [ '/etc/masterha/conf.d/app1.cnf', 'units', qr/\Asystemctl enable --now masterha-manager\z/ ],
        [ '/etc/masterha/app1.cnf', 'none',  qr{\Amasterha_manager --keep_running --conf=/etc/masterha/app1.cnf\z} ],
        [ "/srv/it's.cnf",          'units', qr{ '--conf=/srv/it'\\''s.cnf'\z} ],
        )
    {
        my ( $path, $units, $expected ) = @$_;
        my $remedies = MasterHA::Check::Remedies->new(
            config   => MasterHA::Config->new( path => $path, _servers => $servers ),
            topology => topology()
        );
        like(
            (
                MasterHA::Command::Init::NextSteps->new( remedies => $remedies, unit_dirs => [ scratch($units) ] )
                    ->list(0)
            )[-1][-1],
            $expected,
            "$path, $units"
        );
    }
};

subtest 'MySQL 8.4 plays a plugin that it lacks, for an unknown account' => sub {
    my $listener = IO::Socket::INET->new( LocalAddr => '127.0.0.1', Listen => 5 ) or die $!;
    my $packet   = sub ( $number, $body ) { pack( 'V', length($body) | $number << 24 ) . $body };
    local $ENV{MYSQL_PWD} = 'x';
    my ( undef, $finish ) = start_program(
        q{}, $^X,
        checkout('bin/masterha_init'),
        '--conf=' . scratch('never.cnf'),
        "--global_conf=$GLOBAL", '--user=new', '--ssl_mode=disabled', '--host=127.0.0.1:' . $listener->sockport
    );
    $listener->timeout(30);
    for my $visit (qw(login knock)) {
        my $client = $listener->accept or return fail "no $visit";
        syswrite $client,
            $packet->(
            0,  pack 'C Z* V a9 v C v v C x10 a13 Z*',
            10, '8.4.2', 1, 'a' x 8, 0x8201, 8, 2, 8, 21, 'a' x 12, 'mysql_native_password'
            );
        sysread $client, my $login, 4096;
        syswrite $client,
            $packet->( 2, pack 'C v a*', 255, 1524, q{#HY000Plugin 'mysql_native_password' is not loaded} );
    }
    like $finish->()->{err}, qr/error 1524.*CREATE USER 'new'\@'127.0.0.1' .*GRANT .*SYSTEM_USER/s,
        'its SQL is printed';
};

subtest 'bad input' => sub {
    my $closed = IO::Socket::INET->new( LocalAddr => '127.0.0.1', Proto => 'tcp' ) or die $!;
    my $host   = '--host=127.0.0.1:' . $closed->sockport;
    my $conf   = scratch('never.cnf');
    delete local $ENV{MYSQL_PWD};
    for (
        [ qr/never an argument/,          'x',      $host, '--user=a', '--password=s3cret' ],
        [ qr/never an argument/,          'x',      $host, '--user=a', '-ps3cret' ],
        [ qr/--host=HOST is required/,    'x',      '--user=a' ],
        [ qr/--user=NAME is required/,    'x',      $host ],
        [ qr/--port must be a whole/,     'x',      '--host=127.0.0.1:x', '--user=a' ],
        [ qr/--host must be a host name/, 'x',      '--host=-oProxy',     '--user=a' ],
        [ qr/--ssl_mode must be one of/,  'x',      $host, '--user=a', '--ssl_mode=yes' ],
        [ qr/did you mean --ssh_user/,    'x',      $host, '--user=a', '--ssh_usr=b' ],
        [ qr/no terminal/,                undef,    $host, '--user=a' ],
        [ qr/global.cnf has no password/, undef,    $host, '--user=a', "--defaults-file=$GLOBAL" ],
        [ qr/Cannot read .*absent/,       'x',      $host, '--user=a', '--defaults-file=' . scratch('absent') ],
        [ qr/line break/,                 "x\n",    $host, '--user=a' ],
        [ qr/refused.*bind_address/s,     's3cret', $host, '--user=a' ],
        )
    {
        my ( $expected, $password, @flags ) = @$_;
        local %ENV = ( %ENV, defined $password ? ( MYSQL_PWD => $password ) : () );
        my $run = run_command( 'masterha_init', "--conf=$conf", "--global_conf=$GLOBAL", @flags );
        like "$run->{exit} $run->{err}", qr/\A1 (?!.*(?:s3cret| line \d+[.]\n)).*$expected/s, "$expected";
    }
    ok !-e $conf, 'writes nothing';
};

done_testing;
