package MasterHA::Config;
use MasterHA::Class;
use re '/a';

use List::Util                   qw(all any uniq);
use MasterHA::Config::Parameters qw(parameter_names);
use MasterHA::Config::Reader;
use MasterHA::Config::Resolver qw(resolve_names);
use MasterHA::Config::Server;
use MasterHA::Error qw(attempt fail);
use Time::HiRes     ();
use Types::Standard qw(ArrayRef Bool HashRef InstanceOf Maybe Str);

use constant {
    GLOBAL_CONF => '/etc/masterha_default.cnf',
    MAX_SERVERS => 1000,

    # A reload is part of a failover, and has the old addresses to fall back on.
    LOOKUP_SECONDS       => 30,
    LOOKUP_AGAIN_SECONDS => 0.5,
    INIT_SCRIPT_SECONDS  => 30,
};

has path        => ( is => 'ro', isa => Str, required => 1 );
has global_conf => ( is => 'ro', isa => Maybe [Str] );
has overrides   => ( is => 'ro', isa => HashRef, default => sub { {} } );

# Also lists the servers that --remove_dead_master_conf has set aside.
has with_removed => ( is => 'ro', isa => Bool, default => 0 );

has _reader => ( is => 'ro', isa => 'MasterHA::Config::Reader', default => sub { MasterHA::Config::Reader->new } );
has [qw(_servers _binlog_servers)] => ( is => 'rw', isa => ArrayRef [ InstanceOf ['MasterHA::Config::Server'] ] );
has _addresses                     => ( is => 'rw', isa => HashRef [Str], default => sub { {} } );

# Of the files, just before they were read.
has _stamp => ( is => 'rw', isa => Str );

# Reads and checks the files. Contacts nothing and resolves nothing.
sub load ( $class, %arguments ) {
    my $self = $class->new( path => delete $arguments{conf}, %arguments );
    $self->_stamp( $self->_present_stamp );
    my $global   = $self->_global_defaults;
    my $sections = $self->_reader->read_file( $self->path );
    my @defaults = ( $global // (), $sections->{'server default'} // () );
    my %defaults = map  { $_->{values}->%* } @defaults;
    my @sections = grep { $self->_reader->is_server_section( $_->{name} ) } values %$sections;
    push @sections, $self->_removed_sections( $sections, $defaults{port} // 3306 ) if $self->with_removed;
    $self->_check_sections(@sections);

    push @defaults, $self->_script_section( \%defaults );
    $self->_servers( [ $self->_build_servers( \@defaults, grep { $_->{name} =~ /\Aserver/ } @sections ) ] );
    $self->_binlog_servers( [ $self->_build_servers( \@defaults, grep { $_->{name} =~ /\Abinlog/ } @sections ) ] );
    return $self;
}

sub reload ($self) {
    my $fresh = ref($self)->load( conf => $self->path, map { $_ => $self->$_ } qw(global_conf overrides with_removed) );
    $fresh->_addresses( { $self->_addresses->%* } );
    return $fresh->resolve;
}

# Would reading it again give the same settings?
sub is_current ($self) {
    return !defined $self->first->init_conf_load_script && $self->_stamp eq $self->_present_stamp;
}

sub resolve ($self) {
    my @servers = ( $self->servers, $self->binlog_servers );
    $self->_look_up( uniq map { _names($_) } @servers );
    $self->_set_addresses($_) for @servers;
    $self->_reader->fail_on_errors;

    my %seen;
    for my $server ( $self->servers ) {
        my $twin = $seen{ $server->id } //= $server;
        next if $twin == $server;
        $self->_reader->error( $server->where, sprintf '[%s] and [%s] are both %s. Remove one, or correct its address.',
            $server->section, $twin->section, $server->id );
    }
    $self->_reader->fail_on_errors;
    return $self;
}

sub servers        ($self) { return $self->_servers->@* }
sub binlog_servers ($self) { return $self->_binlog_servers->@* }
sub first          ($self) { return $self->_servers->[0] }
sub warnings       ($self) { return $self->_reader->warnings->@* }
sub app            ($self) { return $self->app_of( $self->path ) }

sub app_of ( $class, $path ) {
    return $path =~ s{.*/}{}sr =~ s/(?<=.)\.[^.]*\z//sr;
}

# What a config that does not exist yet will inherit.
sub global_settings ( $class, $global_conf ) {
    my $self    = $class->new( path => q{}, global_conf => $global_conf );
    my $section = $self->_global_defaults;
    $self->_reader->fail_on_errors;
    return $section ? $section->{values} : {};
}

sub passwords ($self) {
    return uniq grep { length } map { ( $_->password, $_->repl_password ) } $self->servers, $self->binlog_servers;
}

# The sections that were set aside count too: their file does not follow a later chmod of the config.
sub files_with_passwords ($self) {
    require MasterHA::Config::Editor;
    my $reader = MasterHA::Config::Reader->new;
    attempt {
        $reader->read_file($_) for MasterHA::Config::Editor->new( path => $self->path )->existing_aside_path // ()
    };
    return uniq map { keys $_->has_password->%* } $self->_reader, $reader;
}

# Equal for two configs with the same settings. It holds passwords: only compare it.
sub digest ($self) {
    my @values;
    for my $server ( $self->servers, $self->binlog_servers ) {
        push @values, map { $server->$_ // q{} } 'section', parameter_names();
    }
    return join "\0", @values;
}

# Device, inode, size, and the times of the last changes.
sub _present_stamp ($self) {
    return join ' ', map { ( Time::HiRes::stat($_) )[ 0, 1, 7, 9, 10 ] } $self->path, $self->global_conf // GLOBAL_CONF;
}

sub _global_defaults ($self) {
    my $path = $self->global_conf // GLOBAL_CONF;
    return $self->_reader->read_file( $path, defaults_only => 1 )->{'server default'} if -e $path;
    $self->_reader->warning( $path, "The global config file is skipped: $!." )        if $path ne GLOBAL_CONF;
    return undef;
}

# Without those that somebody has put back since, under any name.
sub _removed_sections ( $self, $sections, $default_port ) {
    require MasterHA::Config::Editor;
    my $path    = MasterHA::Config::Editor->new( path => $self->path )->existing_aside_path // return;
    my $address = sub ($values) { ( $values->{hostname} // '' ) . ':' . ( $values->{port} // $default_port ) };
    my %is_back = map { $address->( $_->{values} ) => 1 } grep { $_->{name} =~ /\Aserver\S/ } values %$sections;
    return
        grep { !$sections->{ $_->{name} } && !$is_back{ $address->( $_->{values} ) } }
        values $self->_reader->read_file($path)->%*;
}

sub _script_section ( $self, $defaults ) {
    my $command = $defaults->{init_conf_load_script} // return;
    require MasterHA::Config::InitScript;
    my $section =
        MasterHA::Config::InitScript::section( $self->_reader, $command,
        $defaults->{hook_timeout} // INIT_SCRIPT_SECONDS );
    $self->_reader->fail_on_errors;
    return $section;
}

sub _check_sections ( $self, @sections ) {
    my $reader = $self->_reader;
    fail( $self->path . ' has ' . @sections . ' servers; the limit is 1,000. Give each cluster its own file.',
        kind => 'config' )
        if @sections > MAX_SERVERS;
    $reader->error( $self->path, 'No server is defined. Add a section such as [server1], with hostname=, for each.' )
        if !any { $_->{name} =~ /\Aserver/ } @sections;

    for my $section ( _in_order(@sections) ) {
        my $was_refused = $section->{given}{hostname} && !exists $section->{values}{hostname};
        next if defined $section->{values}{hostname} || $was_refused;
        my $remedy = $section->{name} =~ /default/i ? 'Did you mean [server default]?' : 'Add hostname=NAME.';
        $reader->error( $section->{where}, "[$section->{name}] has no hostname. $remedy" );
    }
    $reader->fail_on_errors;
    return;
}

sub _build_servers ( $self, $defaults, @sections ) {
    my %overrides = $self->overrides->%*;
    delete @overrides{ grep { !length $overrides{$_} } keys %overrides };
    my %inherited = map { $_->{values}->%* } @$defaults;
    my %origins   = map { $_->{origins}->%* } @$defaults;
    @sections = _in_order(@sections) or return;

    # An election asks the replicas' sections for this, and the first server may be the master.
    $overrides{check_repl_filter} = +{ %inherited, $sections[0]{values}->%* }->{check_repl_filter};
    return map {
        MasterHA::Config::Server->new(
            section   => $_->{name},
            where     => $_->{where},
            own       => { $_->{values}->%*, %overrides },
            inherited => \%inherited,
            origins   => { %origins, $_->{origins}->%* },
        )
    } @sections;
}

# MHA's order, which breaks ties in an election: by number if every name has one, else by name. Never file order.
sub _in_order (@sections) {
    my %number  = map { $_->{name} => ( $_->{name} =~ /(\d+)/ )[0] // undef } @sections;
    my $numeric = all { defined } values %number;
    my @sorted =
        sort { $numeric && $number{ $a->{name} } <=> $number{ $b->{name} } || $a->{name} cmp $b->{name} } @sections;
    return @sorted;
}

# The names behind a server's SQL address and its SSH address.
sub _names ($server) {
    return ( $server->own->{ip} // $server->hostname, $server->own->{ssh_ip} // $server->ssh_host );
}

sub _look_up ( $self, @names ) {
    my $known = $self->_addresses;
    my @new   = grep { !exists $known->{$_} } @names;
    my @old   = grep { exists $known->{$_} } @names;
    my %found = ( resolve_names( LOOKUP_SECONDS, @new )->%*, resolve_names( LOOKUP_AGAIN_SECONDS, @old )->%* );

    $self->_reader->warning( $self->path, "$_ does not resolve now, so it keeps the address $known->{$_}. Check DNS." )
        for grep { !$found{$_} && $known->{$_} } @old;
    $known->{$_} = $found{$_} // $known->{$_} // '' for @names;
    return;
}

sub _set_addresses ( $self, $server ) {
    my ( $name, $ssh_name ) = _names($server);
    my ( $ip,   $ssh_ip )   = $self->_addresses->@{ $name, $ssh_name };
    $ssh_ip ||= $ip                               if $ssh_name eq $server->hostname;
    return $server->set_addresses( $ip, $ssh_ip ) if $ip && $ssh_ip;

    my ( $unknown, $key ) = $ip ? ( $ssh_name, 'ssh_ip' ) : ( $name, 'ip' );
    return $self->_reader->error( $server->where,
        sprintf "The name '%s' in [%s] does not resolve. Correct it, or give its address as %s=.",
        $unknown, $server->section, $key );
}

1;
