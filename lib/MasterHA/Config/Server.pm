package MasterHA::Config::Server;
use MasterHA::Class;

# The effective settings of one [serverN] or [binlogN] section, with an accessor for every parameter.

use MasterHA::Config::Parameters qw(parameters parameter_names);
use Types::Standard              qw(HashRef Maybe Str);

has section => ( is => 'ro', isa => Str, required => 1 );
has where => ( is => 'ro', isa => Str, lazy => 1, default => sub ($self) { '[' . $self->section . ']' } );

# What the user gave, in this section and above it. An empty value is undef, and brings the built-in default back.
has [qw(own inherited)] => ( is => 'ro', isa => HashRef, default => sub { {} } );

# By key: the file and line that the value is from.
has origins => ( is => 'ro', isa => HashRef [Str], default => sub { {} } );

# As State::Downtime keeps it, while the server is expected to be away. Each survey sets it.
has downtime => ( is => 'rw', isa => Maybe [HashRef] );

has _values => ( is => 'lazy', isa => HashRef );

for my $name ( parameter_names() ) {
    no strict 'refs';    ## no critic (ProhibitNoStrict)
    *{$name} = sub ($self) { ( $self->{_values} // $self->_values )->{$name} };
}

sub _build__values ($self) {
    state $os_user = getpwuid($>) // $ENV{USER} // 'root';
    my %given  = ( $self->inherited->%*, $self->own->%* );
    my %values = map { $_->{name} => $given{ $_->{name} } // $_->{default} } parameters();
    $values{ssh_host} //= $values{hostname};
    $values{ssh_user} //= $os_user;
    return \%values;
}

sub set_addresses ( $self, $ip, $ssh_ip ) {
    $self->_values->@{qw(ip ssh_ip)} = ( $ip, $ssh_ip );
    return $self;
}

# Past the accessors, since each health check asks for it hundreds of times.
sub id ($self) {
    my $values = $self->{_values} // $self->_values;
    return ( $values->{ip} // $values->{hostname} ) . ":$values->{port}";
}

# As people know it, whatever its address.
sub name ($self) {
    my $host = $self->hostname;
    return ( $host =~ /:/ ? "[$host]" : $host ) . ':' . $self->port;
}

sub label ($self) {
    return $self->hostname . '(' . $self->id . ')';
}

# Continues the message of a refused login. It never quotes the password.
sub login_hint ( $self, $user_key, $password_key ) {
    my $origins = $self->origins;
    my ($odd)   = grep { $origins->{$_} && ( $self->$_ // '' ) =~ /\s[#;]/ } $user_key, $password_key;
    return ". $origins->{$odd}: what looks like a comment there is part of $odd; give a comment its own line" if $odd;
    return $origins->{$password_key} ? ". Check $password_key in $origins->{$password_key}" : '';
}

sub requires_tls ($self) {
    return $self->ssl_mode !~ /\A(?:disabled|preferred)\z/;
}

sub binlog_dirs ($self) {
    return grep { length } split /,/, $self->master_binlog_dir;
}

1;
