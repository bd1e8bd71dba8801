package MasterHA::Command::Init;
use MasterHA::Class;
extends 'MasterHA::Command::CheckRepl';
use re '/a';

use File::Spec;
use List::Util qw(uniq);
use MasterHA::Cluster::Discovery;
use MasterHA::Cluster::Discovery::Ssh qw(find_logins);
use MasterHA::Command::Init::Login;
use MasterHA::Command::Init::NextSteps;
use MasterHA::Config;
use MasterHA::Config::Draft;
use MasterHA::Config::Parameters qw(parameter);
use MasterHA::Config::Value      qw(parse_value);
use MasterHA::Error              qw(attempt error_text fail);
use MasterHA::Node::Shell        qw(shell_line);
use MasterHA::Report::Paste      qw(program);
use Types::Standard              qw(HashRef);

# masterha_init

use constant { WORKDIRS => '/var/lib/masterha', MAX_LAG => 30 };

# Flags that are parameters of the config.
my @SETTINGS = qw(user ssh_user ssh_port ssh_options ssl_mode ssl_ca ssl_cert ssl_key);

has _login => (
    is      => 'lazy',
    isa     => 'MasterHA::Command::Init::Login',
    builder => sub ($self) { MasterHA::Command::Init::Login->new( defaults_file => $self->flag('defaults_file') ) }
);
has _inherited => (
    is      => 'lazy',
    isa     => HashRef,
    builder => sub ($self) { MasterHA::Config->global_settings( $self->flag('global_conf') ) }
);

sub flags         ($self) { return {} }
sub unknown_flags ($self) { return 'refuse' }
sub has_log       ($self) { return 0 }
sub shows_log     ($self) { return 0 }

sub new_flags ($self) {
    return { 'host=s@' => [], map { ( "$_=s" => undef ) } qw(conf global_conf workdir port defaults_file), @SETTINGS };
}

sub health_rules ( $self, @ ) {
    return { max_lag => MAX_LAG };
}

# Before the parser, which would take -pSECRET for a flag and repeat it.
around execute => sub ( $execute, $self ) {
    return $self->$execute if !grep { /\A(?:--?(?:repl[_-])?(?i:pass|pwd)|-p(?!ort\b))/ } $self->arguments;
    print {*STDERR}
        "A password is never an argument, which every user of this host could read. Leave it out to be asked, ",
        "or set MYSQL_PWD, or give --defaults-file.\n";
    return 1;
};

sub run ($self) {
    my $path = $self->flag('conf');
    $self->usage_error('--conf=FILE is required: the config to write, such as /etc/masterha/app1.cnf.')
        if !length $path || $path =~ m{/\z};
    fail( "$path exists, and is never overwritten. Choose another --conf, or check this one:\n    "
            . shell_line( program('masterha_check_repl'), "--conf=$path" ) )
        if lstat $path;

    my @findings;
    my $error = attempt { @findings = $self->_write_config($path) } or return $self->_check(@findings);
    die $error if !ref $error || $error->kind eq 'usage';
    fail( error_text($error) . "\nNothing was written." );
}

# Returns the findings of the discovery.
sub _write_config ( $self, $path ) {
    my @starts   = $self->_starts;
    my %defaults = $self->_given_settings($path);
    $defaults{password} = $self->_login->password( $defaults{user} );

    my $discovery = MasterHA::Cluster::Discovery->new( settings => { %{ $self->_inherited }, %defaults } );
    my @servers   = $discovery->run(@starts);
    my @logins    = find_logins( $discovery->settings, @servers );
    delete @defaults{qw(ssh_user ssh_port)};    # each server has them now
    MasterHA::Config::Draft->new(
        inherited => { ssh_port => 22, %{ $self->_inherited } },
        defaults  => { %defaults, $self->_replication_login( \%defaults, @servers ) },
        servers   => [ map { _section( $servers[$_], $logins[$_] ) } keys @servers ],
    )->create($path);
    say "Found ", scalar @servers, " servers, and wrote $path. Checking it.\n";
    return @{ $discovery->findings };
}

sub _starts ($self) {
    my $client = $self->_login->options;
    my @hosts  = map { split /,/ } @{ $self->flag('host') };
    @hosts = $client->{host} // $self->usage_error('--host=HOST is required: any one server of the cluster.')
        if !@hosts;
    my $port = $self->flag('port') // $client->{port} // $self->_inherited->{port} // 3306;
    return map {
        my ( $host, $own_port ) = /\A([^:]*|\[.*\]):([^:]*)\z/s ? ( $1, $2 ) : ( $_, $port );
        [ $self->_value( hostname => $host, 'host' ), $self->_value( port => $own_port ) ]
    } @hosts;
}

sub _given_settings ( $self, $path ) {
    my %given = map { $_ => $self->_value( $_, $self->flag($_) ) } grep { defined $self->flag($_) } @SETTINGS;
    $given{user} //= $self->_login->options->{user} // $self->_inherited->{user}
        // $self->usage_error('--user=NAME is required: the account that MasterHA works with.');
    $given{manager_workdir} = $self->flag('workdir') // WORKDIRS . '/' . MasterHA::Config->app_of($path);

    # The manager may start in any directory.
    $given{$_} = File::Spec->rel2abs( $given{$_} ) for grep { parameter($_)->{type} eq 'path' } keys %given;
    return %given;
}

sub _value ( $self, $key, $text, $flag = $key ) {
    $self->usage_error("--$flag needs a value.") if !length $text;
    return $text                                 if parameter($key)->{type} =~ /\A(?:text|path)\z/;
    my ($value) = eval { parse_value( parameter($key), $text ) };
    return $value // $self->usage_error( "--$flag " . ( error_text($@) || 'needs a value.' ) );
}

# Replicas that each have their own account keep it.
sub _replication_login ( $self, $defaults, @servers ) {
    my @users = uniq map { $_->{repl_user} // () } @servers;
    return if @users != 1 || defined $self->_inherited->{repl_password};
    return (
        repl_user     => $users[0],
        repl_password => $users[0] eq $defaults->{user}
        ? $defaults->{password}
        : $self->_login->repl_password( $users[0] )
    );
}

# A list of directories has no room for a blank or a comma. Without it, the server is asked while it is up.
sub _section ( $server, $login ) {
    my $dir = $server->{binlog_dir};
    return {
        %$server{qw(hostname port)}, %$login,
        master_binlog_dir => defined $dir && $dir !~ /[\s,]/ ? $dir : undef,
        multi_tier_slave  => $server->{is_indirect} || undef,
    };
}

sub _check ( $self, @findings ) {
    my $report     = $self->rehearse(@findings);
    my $has_errors = grep { $_->is_error } $report->findings;
    my $steps      = MasterHA::Command::Init::NextSteps->new( remedies => $report->remedies );
    print $report->text, "\n", $report->shown->heading('What is left');
    for my $item ( $steps->list( $has_errors || $report->checkup->readiness eq 'no' ) ) {
        my ( $sentence, @lines ) = @$item;
        print "  $sentence\n", map { '    ' . $report->shown->paint( cyan => $_ ) . "\n" } @lines;
    }
    return $has_errors ? 1 : 0;
}

1;
