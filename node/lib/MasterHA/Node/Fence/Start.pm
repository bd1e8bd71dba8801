package MasterHA::Node::Fence::Start;
use v5.26;
use warnings;
use feature 'signatures';
no warnings 'experimental::signatures';

use MasterHA::Node::Fence::OptionFiles qw(read_option_files);
use MasterHA::Node::Fence::Persisted   qw(persisted_entries persisted_path);
use MasterHA::Node::Fence::Text        qw(parse_text);
use MasterHA::Node::PrivateDir         qw(read_file);

# What the next start of a server would come up with: its files, then its command line, then its persisted variables.
# Takes { launch, build, datadir?, fence? }, and dies if a part of that cannot be read.
sub new ( $class, %start ) {
    my @options = (
        read_option_files( @start{qw(launch build fence)} ),
        map { +{ name => $_->[0], value => $_->[1], source => 'the command line' } } $start{launch}{options}->@*
    );
    my $self = bless { datadir => $start{datadir}, options => \@options }, $class;
    push @options, $self->_persisted( $start{fence} )
        if $start{datadir} && is_on( $self->value('persisted_globals_load') // 'ON' );
    return $self;
}

sub value ( $self, $name ) {
    my $option = $self->_winner($name);
    return $option && $option->{value};
}

# What its !include or !includedir lines name.
sub named_by ( $self, $directive ) {
    return map { $_->{value} } $self->_all("!$directive");
}

sub files_with ( $self, $name ) {
    return grep { m{\A/} } map { $_->{source} } $self->_all($name);
}

# Is it set anywhere but in a fence file?
sub has_own ( $self, $name ) {
    return scalar grep { !parse_text( read_file( $_->{source} ) // '' ) } $self->_all($name);
}

sub reads_fence ($self) {
    return scalar grep { $_->{is_fence} } $self->{options}->@*;
}

# Why the server would take writes from an ordinary account, or undef if it would not.
sub why_writable ($self) {
    my $read_only = $self->_winner('read_only');
    return 'none of its options sets read_only'                         if !$read_only;
    return "$read_only->{source} sets read_only to $read_only->{value}" if !is_on( $read_only->{value} );
    return $self->_init_file_mentions(qr/read_only/i);
}

# What else of the fence's settings something later undoes.
sub overrides ($self) {
    my %wanted = ( super_read_only => 1, skip_replica_start => 1, event_scheduler => 0 );
    my @losers =
        grep { is_on( $_->{value} ) != $wanted{ $_->{name} } } map { $self->_winner($_) // () } sort keys %wanted;
    return ( map { "$_->{source} sets $_->{name} to $_->{value}" } @losers ),
        $self->_init_file_mentions(qr/event_scheduler|START\s+(?:ALL\s+)?(?:SLAVE|REPLICA)/i) // ();
}

sub _winner ( $self, $name ) {
    return ( $self->_all($name) )[-1];
}

sub _all ( $self, $name ) {
    return grep { $_->{name} eq $name } $self->{options}->@*;
}

sub is_on ($value) {
    return $value =~ /\A(?:1|on|true|no_lock(?:_no_admin)?)\z/i ? 1 : 0;
}

# SET PERSIST (MySQL 8) wins over every file and the command line.
sub _persisted ( $self, $fence ) {
    my ( $entries, $source ) = ( persisted_entries( $self->{datadir} ), persisted_path( $self->{datadir} ) );
    my %values = ( ( map { $_ => $entries->{$_}{Value} } keys %$entries ), $fence ? $fence->{persisted}->%* : () );
    return map { +{ name => s/slave/replica/r, value => $values{$_}, source => "SET PERSIST (in $source)" } }
        grep { defined $values{$_} } sort keys %values;
}

sub _init_file_mentions ( $self, $pattern ) {
    my $path = $self->value('init_file') or return undef;
    $path = "$self->{datadir}/$path" if $path !~ m{\A/};
    my $statements = read_file($path) // return "its init_file $path cannot be read: $!";
    return $statements =~ /($pattern)/ ? "its init_file $path mentions $1" : undef;
}

1;
