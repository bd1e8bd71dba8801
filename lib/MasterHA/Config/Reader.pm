package MasterHA::Config::Reader;
use MasterHA::Class;
use re '/a';

# Turns the lines of config files into checked settings, and collects everything that is wrong with them.

use MasterHA::Config::Document;
use MasterHA::Config::Parameters qw(parameter parameter_names);
use MasterHA::Config::Spelling   qw(nearest);
use MasterHA::Config::Value      qw(parse_value);
use MasterHA::Error              qw(fail error_text);
use Types::Standard              qw(ArrayRef HashRef Str);

use constant { DEFAULT_SECTION => 'server default', MAX_SHOWN => 50, MAX_COMPLAINTS => 1000 };

has [qw(errors warnings)] => ( is => 'ro', isa => ArrayRef [Str], default => sub { [] } );

# The files that were read and hold one, in whatever section, as keys.
has has_password => ( is => 'ro', isa => HashRef, default => sub { {} } );

# Returns { section name => { name, where, values => { key => value }, origins => { key => where } } }.
sub read_file ( $self, $path, %options ) {
    my %sections;
    my $next_line = MasterHA::Config::Document->read($path)->line_reader;
    while ( my $line = $next_line->() ) {
        my ( $name, $where ) = ( $line->{section}, "$path line $line->{number}" );
        $self->has_password->{$path} = 1 if _is_password($line);
        next if $options{defaults_only} && ( $name // DEFAULT_SECTION ) ne DEFAULT_SECTION;
        if    ( $line->{problem} )      { $self->error( $where, $line->{problem} ) }
        elsif ( $line->{is_header} )    { $self->_open_section( \%sections, $name, $where ) }
        elsif ( !defined $line->{key} ) { next }
        elsif ( defined $name )         { $self->_read_setting( $sections{$name}, $line, $where ) }
        else {
            my $complain = $options{defaults_only} ? 'warning' : 'error';
            $self->$complain( $where, 'This setting is in no section. Put [server default] above it.' );
        }
    }
    return \%sections;
}

# Checks one setting and stores it in $section->{values}.
sub set ( $self, $section, $key, $text, $where ) {
    my $parameter = parameter($key) or return $self->_unknown_key( $key, $where );
    $section->{given}{$key} = 1;
    my ( $value, @warnings );
    eval { ( $value, @warnings ) = parse_value( $parameter, $text ); 1 }
        or return $self->error( $where, "$key " . error_text($@) );
    $self->warning( $where, "$key $_" ) for @warnings;

    my $is_default = $section->{name} eq DEFAULT_SECTION;
    return $self->warning( $where, "$key has no effect in [server default]. Move it to a server's own section." )
        if $is_default && $parameter->{scope} eq 'own';
    return $self->warning( $where, "$key has no effect in [$section->{name}]. Move it to [server default]." )
        if !$is_default && $parameter->{scope} eq 'default';
    $section->{values}{$key}  = $value;
    $section->{origins}{$key} = $where;
    return;
}

sub error ( $self, $where, $text ) {
    push $self->errors->@*, "$where: $text";
    $self->fail_on_errors if $self->errors->@* >= MAX_COMPLAINTS;
    return;
}

sub warning ( $self, $where, $text ) {
    push $self->warnings->@*, "$where: $text" if $self->warnings->@* < MAX_COMPLAINTS;
    return;
}

sub fail_on_errors ($self) {
    my @errors = $self->errors->@* or return;
    my $rest   = 'And ' . ( @errors - MAX_SHOWN ) . ' more errors.';
    $rest .= ' The rest was not read. Check that this is a config file.' if @errors >= MAX_COMPLAINTS;
    splice @errors, MAX_SHOWN, @errors, $rest if @errors > MAX_SHOWN;
    fail( join( "\n", @errors ), kind => 'config' );
}

sub is_server_section ( $class, $name ) {
    return scalar $name =~ /\A(?:server|binlog)\S/;
}

sub _is_password ($line) {
    my $parameter = defined $line->{key} && parameter( $line->{key} );
    return $parameter && $parameter->{type} eq 'secret' && $line->{value} !~ /\A(?:""|'')?\z/;
}

sub _open_section ( $self, $sections, $name, $where ) {
    return $self->warning( $where, "[$name] is already at $sections->{$name}{where}; the two are merged. Keep one." )
        if $sections->{$name};
    $sections->{$name} = { name => $name, where => $where, values => {}, origins => {} };
    return if $name eq DEFAULT_SECTION || $self->is_server_section($name);
    return $self->error( $where,
        "[$name] is not a valid section. Use [server default], or a name like [server1] or [binlog1], with no blank." );
}

sub _read_setting ( $self, $section, $line, $where ) {
    my ( $key, $text ) = $line->@{qw(key value)};
    my $earlier = $section->{line_of}{$key};
    $self->warning( $where, "$key is also set on line $earlier; this later value is used. Remove one." ) if $earlier;
    $section->{line_of}{$key} = $line->{number};

    $self->warning( $where, qq{$key is cut short at " ; ", which starts a comment even inside quotes.} )
        if $text =~ /\A(["'])(?!.*\1)/ && $line->{text} =~ /\s;\s/;
    return $self->set( $section, $key, $text, $where );
}

sub _unknown_key ( $self, $key, $where ) {

    # What does not look like a name may be a piece of a password.
    return $self->error( $where, 'What stands before "=" is not a parameter name. Start a comment with #.' )
        if $key !~ /\A[\w .-]{1,60}\z/;
    my $guess = $self->errors->@* < MAX_SHOWN && nearest( $key, parameter_names() );
    return $self->error( $where,
        "Unknown parameter '$key'. " . ( $guess ? "Did you mean '$guess'?" : 'Remove it, or see configuration.md.' ) );
}

1;
